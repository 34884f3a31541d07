package checksum

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/singleflight"
)

// IsDamage reports whether err means a changed, missing or unreadable file, and not a check that could not run.
func IsDamage(err error) bool {
	return errors.Is(err, ErrMismatch) || errors.Is(err, fs.ErrNotExist) ||
		errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG) || errors.Is(err, syscall.EUCLEAN)
}

// MarkDamage wraps err in mark, without the host's paths, if it is damage. It returns any other error as it is.
func MarkDamage(mark, err error) error {
	if IsDamage(err) {
		return fmt.Errorf("%w: %w", mark, WithoutFolder(err))
	}
	return err
}

// WithoutFolder keeps the host's paths out of an error that users may read.
func WithoutFolder(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", filepath.Base(failed.Path), failed.Err)
	}
	return err
}

// Digests checks files against their SHA-256, once for each version of a file. The zero value is ready for use.
type Digests struct {
	// Matched, if set, is called for each version that is found intact.
	Matched func(path string, version Version)

	reading  singleflight.Group
	verdicts sync.Map
}

type verdict struct {
	version Version
	err     error
	at      time.Time
}

// Assume records that a version of a file was intact at a time, unless the file already has a verdict.
func (d *Digests) Assume(path string, version Version, at time.Time) {
	d.verdicts.LoadOrStore(path, verdict{version: version, at: at})
}

// Vouch records as intact a file that the caller has just written or compared.
func (d *Digests) Vouch(path string) error {
	return d.judge(path, func(*os.File) error { return nil })
}

// Forget drops the verdict on a deleted file.
func (d *Digests) Forget(path string) { d.verdicts.Delete(path) }

// HasFailed reports whether the latest check of a file found it damaged.
func (d *Digests) HasFailed(path string) bool {
	last, _ := d.verdicts.Load(path)
	return last != nil && last.(verdict).err != nil
}

// Check reads a file only if there is no verdict on its present version.
func (d *Digests) Check(ctx context.Context, path, digest string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	version, err := VersionOf(file)
	file.Close()
	if last, _ := d.verdicts.Load(path); err == nil && last != nil && last.(verdict).version.Is(version) {
		return last.(verdict).err
	}
	// The read outlives a caller that cancels, since the next caller will need it too.
	outcome := d.reading.DoChan(fmt.Sprint(path, version), func() (any, error) {
		return nil, d.judge(path, func(file *os.File) error { return CompareSHA256(context.WithoutCancel(ctx), file, digest) })
	})
	select {
	case result := <-outcome:
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Verify reads a file from the disk, whatever is known of it.
func (d *Digests) Verify(ctx context.Context, path, digest string) error {
	return d.judge(path, func(file *os.File) error {
		Evict(file)
		return CompareSHA256(ctx, file, digest)
	})
}

// judge opens a file for compare, and records the result as the verdict on the file's version.
func (d *Digests) judge(path string, compare func(*os.File) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	version, err := VersionOf(file)
	if err != nil {
		return err
	}
	// From about this size, a second SHA-256 takes longer than the wait.
	settled := version.AwaitSettled(version.Size >= 2<<20)
	err = compare(file)
	switch {
	case err != nil && !IsDamage(err):
	case err != nil && !errors.Is(err, ErrMismatch):
		// A read error may be transient, so the next check reads again.
		d.Forget(path)
	case !settled:
		d.verdicts.Store(path, verdict{err: err, at: time.Now()})
	default:
		d.verdicts.Store(path, verdict{version, err, time.Now()})
		if err == nil && d.Matched != nil {
			d.Matched(path, version)
		}
	}
	return err
}

// CompareSHA256 reads content to its end, and compares it with a digest in hexadecimal.
func CompareSHA256(ctx context.Context, content io.Reader, digest string) error {
	hash, buffer := sha256.New(), make([]byte, 256<<10)
	for ctx.Err() == nil {
		n, err := content.Read(buffer)
		hash.Write(buffer[:n])
		switch {
		case err == nil:
		case !errors.Is(err, io.EOF):
			return err
		case hex.EncodeToString(hash.Sum(nil)) != digest:
			return fmt.Errorf("it %w", ErrMismatch)
		default:
			return nil
		}
	}
	return context.Cause(ctx)
}
