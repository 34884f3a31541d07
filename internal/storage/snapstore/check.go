package snapstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"cubby/internal/util/durable/checksum"
)

// ErrDamaged is wrapped by every error about a snapshot that differs from what was saved.
var ErrDamaged = errors.New("the snapshot is damaged")

func (s *Store) CheckMemory(ctx context.Context, id string) error {
	_, err := inspection{Store: s, id: id}.memory(ctx)
	return err
}

func (s *Store) CheckFiles(ctx context.Context, id string) error {
	_, err := inspection{Store: s, id: id}.files(ctx)
	return err
}

// Verify reads every byte of a snapshot, which the caller has pinned.
func (s *Store) Verify(ctx context.Context, id string) error {
	_, err := s.Inspect(ctx, id, exists(filepath.Join(s.Path(id), sizesFile)) || s.HasMemory(id))
	return err
}

// Inspect is Verify for a caller that knows whether there should be memory. summed is false if a release without
// checksums saved any part, of which only the sizes can be checked.
func (s *Store) Inspect(ctx context.Context, id string, memory bool) (summed bool, err error) {
	whole := inspection{Store: s, id: id, thorough: true}
	if !memory {
		return whole.files(ctx)
	}
	if summed, err = whole.memory(ctx); err != nil || !s.HasFiles(id) {
		return summed, err
	}
	filesSummed, err := whole.files(ctx)
	return summed && filesSummed, err
}

// inspection is one integrity check of a snapshot.
type inspection struct {
	*Store
	id string
	// thorough bypasses the page cache, and rereads files that are known to be unchanged.
	thorough bool
}

func (i inspection) memory(ctx context.Context) (summed bool, err error) {
	if !exists(filepath.Join(i.Path(i.id), memorySums)) {
		return false, damaged(ctx, i.compareMemorySizes())
	}
	return true, damaged(ctx, i.compare(ctx, memorySums))
}

func (i inspection) files(ctx context.Context) (summed bool, err error) {
	lists, _ := fs.Glob(os.DirFS(i.Path(i.id)), filesSums+"*") // The pattern is well formed.
	for _, list := range lists {
		if filepath.Ext(list) == tempSuffix {
			continue
		}
		summed = true
		if err = i.compare(ctx, list); err == nil {
			break
		}
	}
	if !summed {
		err = i.compareTarSize()
	}
	return summed, damaged(ctx, err)
}

// compare checks the files that a list of sums names.
func (i inspection) compare(ctx context.Context, list string) error {
	encoded, err := os.ReadFile(filepath.Join(i.Path(i.id), list))
	if err != nil {
		return err
	}
	files, err := checksum.Decode(encoded)
	for at := 0; err == nil && at < len(files); at++ {
		err = i.compareFile(ctx, files[at])
	}
	return err
}

func (i inspection) compareFile(ctx context.Context, sums checksum.File) error {
	file, err := os.Open(filepath.Join(i.Path(i.id), sums.Name))
	if err != nil {
		return err
	}
	defer file.Close()
	if i.thorough {
		checksum.Evict(file)
	} else if i.verified.has(i.id, sums.Name, file) {
		return nil
	}
	return i.verified.record(i.id, sums.Name, file, func() error { return sums.Check(ctx, file) })
}

var errNoSums = errors.New("its checksums are missing")

func (i inspection) compareMemorySizes() error {
	found, err := sizesIn(i.MemoryPath(i.id))
	if err != nil {
		return err
	}
	var written map[string]int64
	encoded, err := os.ReadFile(filepath.Join(i.Path(i.id), sizesFile))
	if err == nil {
		err = json.Unmarshal(encoded, &written)
	}
	if _, summed := written[summedMark]; err != nil || summed || len(written) == 0 {
		return errNoSums
	}
	for name, size := range written {
		if has, ok := found[name]; !ok || has != size {
			return fmt.Errorf("%s has %d bytes, and had %d", name, has, size)
		}
	}
	return nil
}

func (i inspection) compareTarSize() error {
	tar, err := os.Stat(i.FilesPath(i.id))
	if err != nil {
		return err
	}
	mark, err := os.Stat(filepath.Join(i.Path(i.id), fmt.Sprint(sizeMark, tar.Size())))
	if err != nil {
		return fmt.Errorf("%s has %d bytes, which is not the size that it was saved with", filesTar, tar.Size())
	}
	if mark.Size() != 0 {
		return errNoSums
	}
	return nil
}

// damaged wraps cause in ErrDamaged, unless the check was cancelled or ran out of memory or descriptors.
func damaged(ctx context.Context, cause error) error {
	if cause == nil || ctx.Err() != nil || errors.Is(cause, syscall.ENOMEM) || errors.Is(cause, syscall.EMFILE) ||
		errors.Is(cause, syscall.ENFILE) {
		return cause
	}
	return fmt.Errorf("%w: %w", ErrDamaged, checksum.WithoutFolder(cause))
}
