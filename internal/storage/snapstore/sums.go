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
	// filesSums is followed by a hash of the sums themselves. Two nodes may each make a tar, and the
	// bucket keeps the first file of any name, so a tar is whole if it matches any such file.
	filesSums = "files.sums."

	// Builds before checksums go by sizes alone: those in sizesFile, and one in the name of an empty file,
	// after sizeMark. Both are still written, for such nodes of a cluster, and both then hold summedMark,
	// so that a snapshot that has lost its sums is not taken for an old one.
	sizesFile  = "sizes.json"
	sizeMark   = "files.size."
	summedMark = "has checksums"
)

// sum gives a draft the checksums of all that is in it.
func (v *Store) sum(id, draft string) error {
	if exists(filepath.Join(draft, memoryDir)) {
		if err := v.sumMemory(id, draft); err != nil {
			return err
		}
	}
	if tar := filepath.Join(draft, filesTar); exists(tar) {
		return v.sumFiles(id, tar, writePrivate)
	}
	return nil
}

func writePrivate(path string, content []byte) error { return os.WriteFile(path, content, 0o600) }

func (v *Store) sumMemory(id, draft string) error {
	sizes, err := sizesIn(filepath.Join(draft, memoryDir))
	if err != nil {
		return err
	}
	var files []checksum.File
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		name = filepath.Join(memoryDir, name)
		sums, err := v.sumFile(id, name, filepath.Join(draft, name))
		if err != nil {
			return err
		}
		files = append(files, sums)
	}
	if err := writePrivate(filepath.Join(draft, memorySums), checksum.Encode(files)); err != nil {
		return err
	}
	// To an earlier build, a file that is missing has no bytes.
	sizes[summedMark] = 0
	encoded, _ := json.Marshal(sizes) // Strings and numbers always encode.
	return writePrivate(filepath.Join(draft, sizesFile), encoded)
}

func (v *Store) sumFiles(id, tar string, write func(path string, content []byte) error) error {
	sums, err := v.sumFile(id, filesTar, tar)
	if err != nil {
		return err
	}
	dir, encoded := filepath.Dir(tar), checksum.Encode([]checksum.File{sums})
	if err := write(filepath.Join(dir, fmt.Sprintf("%s%016x", filesSums, xxh3.Hash(encoded))), encoded); err != nil {
		return err
	}
	return write(filepath.Join(dir, fmt.Sprint(sizeMark, sums.Size)), []byte(summedMark))
}

func (v *Store) sumFile(id, name, path string) (sums checksum.File, err error) {
	file, err := os.Open(path)
	if err != nil {
		return sums, err
	}
	defer file.Close()
	err = v.verified.record(id, name, file, func() error {
		// A save that has come this far is finished, whoever still waits for it.
		sums, err = checksum.Sum(context.Background(), file)
		return err
	})
	sums.Name = name
	return sums, err
}
