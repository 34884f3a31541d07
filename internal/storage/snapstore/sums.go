package snapstore

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/xxh3"

	"cubby/internal/util/durable/checksum"
)

const (
	memorySums = "memory.sums"
	// filesSums is followed by a hash of the checksums themselves. Two nodes may each make a tar, and the bucket keeps
	// the first file of any name, so a tar is intact if it matches any such file.
	filesSums = "files.sums."

	// The first release recorded only sizes: those in sizesFile, and one in the name of an empty file, after sizeMark.
	// Both files are still written, and now contain summedMark, so that a snapshot that has lost its checksums is not
	// mistaken for an old one.
	sizesFile  = "sizes.json"
	sizeMark   = "files.size."
	summedMark = "has checksums"
)

// sum writes the checksums of every file in a snapshot's temporary folder.
func (s *Store) sum(id, temp string) error {
	if exists(filepath.Join(temp, memoryDir)) {
		if err := s.sumMemory(id, temp); err != nil {
			return err
		}
	}
	if tar := filepath.Join(temp, filesTar); exists(tar) {
		return s.sumFiles(id, tar, writePrivate)
	}
	return nil
}

func writePrivate(path string, content []byte) error { return os.WriteFile(path, content, 0o600) }

func (s *Store) sumMemory(id, temp string) error {
	sizes, err := sizesIn(filepath.Join(temp, memoryDir))
	if err != nil {
		return err
	}
	var files []checksum.File
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		name = filepath.Join(memoryDir, name)
		sums, err := s.sumFile(id, name, filepath.Join(temp, name))
		if err != nil {
			return err
		}
		files = append(files, sums)
	}
	if err := writePrivate(filepath.Join(temp, memorySums), checksum.Encode(files)); err != nil {
		return err
	}
	// The first release accepts this entry, since it treats a missing file as empty.
	sizes[summedMark] = 0
	encoded, _ := json.Marshal(sizes) // Strings and numbers always encode.
	return writePrivate(filepath.Join(temp, sizesFile), encoded)
}

func (s *Store) sumFiles(id, tar string, write func(path string, content []byte) error) error {
	sums, err := s.sumFile(id, filesTar, tar)
	if err != nil {
		return err
	}
	dir, encoded := filepath.Dir(tar), checksum.Encode([]checksum.File{sums})
	if err := write(filepath.Join(dir, fmt.Sprintf("%s%016x", filesSums, xxh3.Hash(encoded))), encoded); err != nil {
		return err
	}
	return write(filepath.Join(dir, fmt.Sprint(sizeMark, sums.Size)), []byte(summedMark))
}

func (s *Store) sumFile(id, name, path string) (sums checksum.File, err error) {
	file, err := os.Open(path)
	if err != nil {
		return sums, err
	}
	defer file.Close()
	err = s.verified.record(id, name, file, func() error {
		// A save that has come this far completes, even if its caller has gone.
		sums, err = checksum.Sum(context.Background(), file)
		return err
	})
	sums.Name = name
	return sums, err
}
