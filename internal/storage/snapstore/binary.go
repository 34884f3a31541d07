package snapstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"cubby/internal/util/durable"
	"cubby/internal/util/durable/checksum"
)

const ownBinary = "/proc/self/exe"

// ErrDamagedBinary is wrapped by every error that says that a kept build is missing, or does not match its digest.
var ErrDamagedBinary = errors.New("the kept build of Cubby that it needs is damaged")

// BinaryPath is where the build with that digest is kept.
func (v *Store) BinaryPath(digest string) string { return filepath.Join(v.binaries, digest) }

// CheckBinary says whether a kept build may be run. A damaged copy of the running one is replaced.
func (v *Store) CheckBinary(ctx context.Context, digest string) error {
	err := v.digests.Check(ctx, v.BinaryPath(digest), digest)
	if digest == v.Binary && checksum.IsDamage(err) {
		return v.keepOwnBinary(ctx)
	}
	return damagedBinary(err)
}

// VerifyBinary reads every byte of a kept build.
func (v *Store) VerifyBinary(ctx context.Context, digest string) error {
	return damagedBinary(v.digests.Verify(ctx, v.BinaryPath(digest), digest))
}

func damagedBinary(err error) error {
	if checksum.IsDamage(err) {
		return fmt.Errorf("%w: %w", ErrDamagedBinary, checksum.WithoutFolder(err))
	}
	return err
}

func ownDigest() (string, error) {
	self, err := os.Open(ownBinary)
	if err != nil {
		return "", err
	}
	defer self.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, self)
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

// keepOwnBinary compares by block sums, which are ten times as quick as the digest.
func (v *Store) keepOwnBinary(ctx context.Context) error {
	v.keeping.Lock()
	defer v.keeping.Unlock()
	self, err := os.Open(ownBinary)
	if err != nil {
		return err
	}
	defer self.Close()
	path := v.BinaryPath(v.Binary)
	if !isCopyOf(ctx, self, path) {
		draft, err := os.Create(path + draftSuffix)
		if err != nil {
			return err
		}
		_, err = io.Copy(draft, self)
		if err := errors.Join(err, draft.Chmod(0o755), draft.Close()); err != nil {
			return errors.Join(err, os.Remove(draft.Name()))
		}
		if err := durable.Publish(draft.Name(), path); err != nil {
			return err
		}
	}
	return v.digests.Vouch(path)
}

func isCopyOf(ctx context.Context, original *os.File, path string) bool {
	kept, err := os.Open(path)
	if err != nil {
		return false
	}
	defer kept.Close()
	sums, err := checksum.Sum(ctx, original)
	return err == nil && sums.Check(ctx, kept) == nil
}
