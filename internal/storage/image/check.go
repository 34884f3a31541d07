package image

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"cubby/internal/util/durable/checksum"
)

// checkedSuffix is appended to the name of an image or an archive. That file holds the version that
// last matched the digest, so that starting a sandbox or the server need not read the image again.
const checkedSuffix = ".checked"

// checked is the content of a file with checkedSuffix.
type checked struct {
	checksum.Version
	At   time.Time `json:"at"`
	Boot string    `json:"boot"`
}

// bootID returns "" on a host that has no boot id, where a check expires only by age.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// ErrDamaged is wrapped by every error that says that an image is missing, or does not match its digest.
var ErrDamaged = errors.New("the root image is damaged")

// Check returns an error if an image is missing or damaged. It reads the
// image only if its file has changed since the last check.
func (s *Store) Check(ctx context.Context, digest string) error {
	// A template build from an external image starts with no image, and its preview has no digest.
	if digest == "" || strings.HasPrefix(digest, tempPrefix) {
		return nil
	}
	return checksum.MarkDamage(ErrDamaged, s.check(ctx, s.Path(digest), digest))
}

// Verify reads every byte of an image.
func (s *Store) Verify(ctx context.Context, digest string) error {
	return checksum.MarkDamage(ErrDamaged, s.verify(ctx, s.Path(digest), digest))
}

// RecheckExpired reads again each image and archive that was last read a day ago, or before the host booted.
// No Check waits for it.
func (s *Store) RecheckExpired(ctx context.Context) {
	files, _ := os.ReadDir(s.dir) // The next call retries.
	for _, file := range files {
		digest, ok := digestIn(file.Name())
		if !ok || ctx.Err() != nil {
			continue
		}
		path := filepath.Join(s.dir, file.Name())
		err := forgetIfDamaged(path, s.digests.RecheckIfExpired(ctx, path, digest))
		if err != nil && ctx.Err() == nil && !errors.Is(err, os.ErrNotExist) {
			slog.Error("a stored image failed its check; `cubby verify` names what needs it", "file", file.Name(), "error", err)
		}
	}
}

// VerifyUnnamed verifies every archive and image whose digest is not in named, and calls report for each file.
func (s *Store) VerifyUnnamed(ctx context.Context, named map[string]bool, report func(file string, err error)) error {
	files, err := os.ReadDir(s.dir)
	for _, file := range files {
		digest, ok := digestIn(file.Name())
		if !ok || named[digest] {
			continue
		}
		// A file that has been collected meanwhile is no loss.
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
	var last checked
	if encoded, err := os.ReadFile(filepath.Join(s.dir, name)); err != nil || json.Unmarshal(encoded, &last) != nil {
		return
	}
	if last.Boot != bootID() {
		last.At = time.Time{}
	}
	s.digests.Assume(filepath.Join(s.dir, strings.TrimSuffix(name, checkedSuffix)), last.Version, last.At)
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
	err = errors.Join(json.NewEncoder(temp).Encode(checked{version, time.Now(), bootID()}), temp.Close())
	if err != nil || os.Rename(temp.Name(), path+checkedSuffix) != nil {
		_ = os.Remove(temp.Name())
	}
}
