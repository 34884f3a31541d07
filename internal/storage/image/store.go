// Package image makes and keeps the root file systems of sandboxes. Each is
// one EROFS file, named by its SHA-256 digest.
//
// The store's folder is flat and self-contained, and no file in it is ever
// changed in place, so a copy made of hard links is a store of its own.
package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"cubby/internal/util/durable/checksum"
	"cubby/internal/util/headroom"
)

const (
	imageSuffix   = ".erofs"
	archiveSuffix = ".tar"
	entrySuffix   = ".recipe.json"
	tempPrefix    = ".partial-"
)

// Image is a root file system and the defaults of the commands that run on it.
type Image struct {
	// Digest is the SHA-256 of the EROFS file, in bare hexadecimal.
	Digest  string            `json:"digest"`
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
}

// Store is a folder of images. One process at a time may have it open.
type Store struct {
	dir string

	// mu keeps Collect from removing an image while it is being returned to a caller.
	mu sync.Mutex
	// returnedAt records when each digest was last returned to a caller.
	returnedAt map[string]time.Time

	digests checksum.Digests
}

// Open makes dir if need be, and removes what a crash left half written in it.
func Open(dir string) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("open the image store: %w", err)
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("open the image store: %w", err)
	}
	s := &Store{dir: dir, returnedAt: map[string]time.Time{}}
	s.digests.Matched = s.saveChecked
	for _, file := range files {
		if strings.HasSuffix(file.Name(), checkedSuffix) {
			s.loadChecked(file.Name())
		} else if strings.HasPrefix(file.Name(), tempPrefix) {
			if err := os.RemoveAll(filepath.Join(dir, file.Name())); err != nil {
				return nil, fmt.Errorf("remove a half-written image: %w", err)
			}
		}
	}
	return s, nil
}

// Path returns the absolute path of an image's file.
func (s *Store) Path(digest string) string {
	return filepath.Join(s.dir, FileName(digest))
}

func (s *Store) Digests() (digests []string, err error) {
	files, err := os.ReadDir(s.dir)
	for _, file := range files {
		if digest, isImage := strings.CutSuffix(file.Name(), imageSuffix); isImage {
			digests = append(digests, digest)
		}
	}
	return digests, err
}

func FileName(digest string) string { return digest + imageSuffix }

// RecipePattern matches the small files that hold the build cache's entries.
const RecipePattern = "*" + entrySuffix

// TempDir makes a folder for a build's own use, on the store's disk. The
// caller removes it; after a crash, Open does.
func (s *Store) TempDir() (string, error) {
	return os.MkdirTemp(s.dir, tempPrefix)
}

// writeTemp returns the path of a new read-only file that is safely on disk.
func (s *Store) writeTemp(write func(io.Writer) error) (string, error) {
	file, err := os.CreateTemp(s.dir, tempPrefix)
	if err != nil {
		return "", err
	}
	if err = write(headroom.Guard(file)); err == nil {
		err = errors.Join(file.Chmod(0o444), file.Sync())
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

// writeDigested is writeTemp, and also returns the file's digest.
func (s *Store) writeDigested(write func(io.Writer) error) (temp, digest string, err error) {
	hash := sha256.New()
	temp, err = s.writeTemp(func(w io.Writer) error { return write(io.MultiWriter(w, hash)) })
	return temp, hex.EncodeToString(hash.Sum(nil)), err
}

// publish durably renames a file from writeTemp.
func (s *Store) publish(temp, path string) error {
	if err := os.Rename(temp, path); err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// add makes a file from writeTemp the image with the given digest.
func (s *Store) add(ctx context.Context, temp, digest string) (err error) {
	s.mu.Lock()
	s.returnedAt[digest] = time.Now()
	s.mu.Unlock()
	defer func() {
		if err != nil { // The caller gets no digest to settle.
			s.Settle(digest)
		}
	}()
	// Sandboxes that run on an existing file share its page cache, so keep that file if it is undamaged.
	if s.Check(ctx, digest) == nil {
		return os.Remove(temp)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.publishDigested(temp, s.Path(digest))
}

// publishDigested is publish for a file from writeDigested.
func (s *Store) publishDigested(temp, path string) error {
	if err := s.publish(temp, path); err != nil {
		return err
	}
	return s.digests.Vouch(path)
}

// Share hard-links the immutable files of one folder, such as a store's,
// into another. Errors are ignored: a missing file is only made again.
func Share(from, to string) {
	entries, _ := os.ReadDir(from)
	_ = os.MkdirAll(to, 0o700)
	for _, entry := range entries {
		_ = os.Link(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()))
	}
}
