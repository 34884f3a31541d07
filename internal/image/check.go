package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"cubby/internal/durable/checksum"
)

// checkedSuffix follows the name of an image or an archive. That file has the version that
// last matched the digest, so that neither a sandbox's start nor the server's reads it again.
const checkedSuffix = ".checked"

// ErrDamaged is wrapped by every error that says that an image is missing, or does not match its digest.
var ErrDamaged = errors.New("the root image is damaged")

// Check says whether an image may be used. It reads the image only if its file has changed since the last time.
func (s *Store) Check(ctx context.Context, digest string) error {
	// A build from outside starts with no image, and its preview has no digest.
	if digest == "" || strings.HasPrefix(digest, tempPrefix) {
		return nil
	}
	return damaged(s.check(ctx, s.Path(digest), digest))
}

// Verify reads every byte of an image.
func (s *Store) Verify(ctx context.Context, digest string) error {
	return damaged(s.verify(ctx, s.Path(digest), digest))
}

// VerifyUnnamed reads the archives, and the images but for those in named. It tells report of each by its file's name.
func (s *Store) VerifyUnnamed(ctx context.Context, named map[string]bool, report func(file string, err error)) error {
	files, err := os.ReadDir(s.dir)
	for _, file := range files {
		digest, ok := digestIn(file.Name())
		if !ok || named[digest] {
			continue
		}
		// One that has been collected meanwhile is no loss.
		if err := s.verify(ctx, filepath.Join(s.dir, file.Name()), digest); !errors.Is(err, os.ErrNotExist) {
			report(file.Name(), err)
		}
	}
	return err
}

// digestIn reads the name of an image's or an archive's file.
func digestIn(name string) (digest string, ok bool) {
	suffix := filepath.Ext(name)
	return strings.TrimSuffix(name, suffix), suffix == imageSuffix || suffix == archiveSuffix
}

func damaged(err error) error {
	if checksum.IsDamage(err) {
		return fmt.Errorf("%w: %w", ErrDamaged, checksum.WithoutFolder(err))
	}
	return err
}

func (s *Store) check(ctx context.Context, path, digest string) error {
	return forgetIfDamaged(path, s.digests.Check(ctx, path, digest))
}

func (s *Store) verify(ctx context.Context, path, digest string) error {
	return forgetIfDamaged(path, s.digests.Verify(ctx, path, digest))
}

// forgetIfDamaged is for damage beneath the file system, which leaves the version as it was.
func forgetIfDamaged(path string, err error) error {
	if checksum.IsDamage(err) {
		_ = os.Remove(path + checkedSuffix) // There may be none.
	}
	return err
}

func (s *Store) loadChecked(name string) {
	var version checksum.Version
	if encoded, err := os.ReadFile(filepath.Join(s.dir, name)); err == nil && json.Unmarshal(encoded, &version) == nil {
		s.digests.Assume(filepath.Join(s.dir, strings.TrimSuffix(name, checkedSuffix)), version)
	}
}

// saveChecked may fail, or be lost in a power cut: the next server then reads the file once more.
func (s *Store) saveChecked(path string, version checksum.Version) {
	if !version.IsLarge() {
		return
	}
	temp, err := os.CreateTemp(s.dir, tempPrefix)
	if err != nil {
		return
	}
	if errors.Join(json.NewEncoder(temp).Encode(version), temp.Close()) != nil || os.Rename(temp.Name(), path+checkedSuffix) != nil {
		_ = os.Remove(temp.Name())
	}
}
