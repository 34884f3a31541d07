package snapstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"cubby/internal/util/durable"
	"cubby/internal/util/durable/checksum"
)

// ownBinary is a variable so that scripts/build-race can give sandboxes a binary without the race detector.
var ownBinary = "/proc/self/exe"

// ErrDamagedBinary is wrapped by every error about a stored binary that is missing or does not match its digest.
var ErrDamagedBinary = errors.New("the kept build of Cubby that it needs is damaged")

func (s *Store) BinaryPath(digest string) string { return filepath.Join(s.binaries, digest) }

// CheckBinary returns an error if a stored binary is damaged. It replaces a damaged copy of the running binary.
func (s *Store) CheckBinary(ctx context.Context, digest string) error {
	err := s.digests.Check(ctx, s.BinaryPath(digest), digest)
	if digest == s.Binary && checksum.IsDamage(err) {
		return s.storeOwnBinary(ctx)
	}
	return checksum.MarkDamage(ErrDamagedBinary, err)
}

// VerifyBinary reads every byte of a stored binary, and compares it with its digest.
func (s *Store) VerifyBinary(ctx context.Context, digest string) error {
	return checksum.MarkDamage(ErrDamagedBinary, s.digests.Verify(ctx, s.BinaryPath(digest), digest))
}

// OwnDigest returns the digest of the running binary, which it reads only once.
var OwnDigest = sync.OnceValues(func() (string, error) {
	self, err := os.Open(ownBinary)
	if err != nil {
		return "", err
	}
	defer self.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, self)
	return fmt.Sprintf("%x", hash.Sum(nil)), err
})

// storeOwnBinary copies the running binary unless an intact copy exists. It compares block checksums, which are ten
// times as fast as the digest.
func (s *Store) storeOwnBinary(ctx context.Context) error {
	s.copyMu.Lock()
	defer s.copyMu.Unlock()
	self, err := os.Open(ownBinary)
	if err != nil {
		return err
	}
	defer self.Close()
	path := s.BinaryPath(s.Binary)
	if !isCopyOf(ctx, self, path) {
		temp, err := os.Create(path + tempSuffix)
		if err != nil {
			return err
		}
		_, err = io.Copy(temp, self)
		if err := errors.Join(err, temp.Chmod(0o755), temp.Close()); err != nil {
			return errors.Join(err, os.Remove(temp.Name()))
		}
		if err := durable.Publish(temp.Name(), path); err != nil {
			return err
		}
	}
	return s.digests.Vouch(path)
}

func isCopyOf(ctx context.Context, original *os.File, path string) bool {
	stored, err := os.Open(path)
	if err != nil {
		return false
	}
	defer stored.Close()
	sums, err := checksum.Sum(ctx, original)
	return err == nil && sums.Check(ctx, stored) == nil
}
