package snapstore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"cubby/internal/host/runtime"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/durable"
)

// A snapshot's folder holds one or both of memoryDir and filesTar, and their checksums.
const (
	memoryDir = "memory"
	filesTar  = "files.tar"
)

// Options says what a snapshot keeps and how safely.
type Options struct {
	Memory bool
	// FilesToo keeps the tar of files beside the memory, for memory that may not be restored just to get at them.
	FilesToo bool
	// Transient skips the wait for the disk, for a snapshot that no record will name.
	Transient bool
}

// Write makes the snapshot with that id, which the caller has pinned, from what
// save writes. It appears whole or not at all.
func (v *Store) Write(id string, form Options, save func(runtime.SaveTarget) error) error {
	final := filepath.Join(v.snapshots, id)
	draft := final + draftSuffix
	defer os.RemoveAll(draft)
	if err := errors.Join(os.RemoveAll(draft), os.Mkdir(draft, 0o700)); err != nil {
		return err
	}
	var err error
	switch tar := filepath.Join(draft, filesTar); {
	case !form.Memory:
		err = writeFiles(tar, save)
	case form.FilesToo:
		err = writeFiles(tar, func(files runtime.SaveTarget) error {
			return writeMemory(draft, func(memory runtime.SaveTarget) error {
				return save(runtime.SaveTarget{Memory: memory.Memory, Files: files.Files})
			})
		})
	default:
		err = writeMemory(draft, save)
	}
	crashpoint.Reach("save", "drafted")
	if err != nil {
		return err
	}
	if form.Transient {
		if err := v.sum(id, draft); err != nil {
			return err
		}
		return os.Rename(draft, final)
	}
	// The sums are taken while the disk is at work.
	var finishing errgroup.Group
	finishing.Go(func() error { return v.sum(id, draft) })
	finishing.Go(func() error { return durable.Sync(draft) })
	if err := finishing.Wait(); err != nil {
		return err
	}
	return durable.Publish(draft, final)
}

// AddFiles gives a snapshot of memory the tar of its files as well.
func (v *Store) AddFiles(id string, save func(runtime.SaveTarget) error) error {
	final := v.FilesPath(id)
	draft := final + draftSuffix
	defer os.Remove(draft)
	if err := writeFiles(draft, save); err != nil {
		return err
	}
	// The sums come first, since a tar without them is a damaged one.
	if err := v.sumFiles(id, draft, durable.WriteFile); err != nil {
		return err
	}
	return durable.Publish(draft, final)
}

// CopyFiles makes the pinned snapshot to, of only the files of from. It takes no room for them.
func (v *Store) CopyFiles(from, to string) error {
	draft := v.Path(to) + draftSuffix
	defer os.RemoveAll(draft)
	names, err := fs.Glob(os.DirFS(v.Path(from)), "files.*")
	err = errors.Join(err, os.Mkdir(draft, 0o700))
	for _, name := range names {
		if err == nil && filepath.Ext(name) != draftSuffix {
			err = os.Link(filepath.Join(v.Path(from), name), filepath.Join(draft, name))
		}
	}
	if err != nil {
		return err
	}
	return durable.Publish(draft, v.Path(to))
}

func writeFiles(path string, save func(runtime.SaveTarget) error) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(save(runtime.SaveTarget{Files: file}), file.Close())
}

func writeMemory(draft string, save func(runtime.SaveTarget) error) error {
	dir := filepath.Join(draft, memoryDir)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	err := save(runtime.SaveTarget{Memory: dir})
	if err != nil {
		// After a failure gVisor keeps the files open, so removing them would free nothing.
		partial, _ := sizesIn(dir)
		for name := range partial {
			_ = os.Truncate(filepath.Join(dir, name), 0)
		}
	}
	return err
}

func sizesIn(dir string) (map[string]int64, error) {
	entries, err := os.ReadDir(dir)
	sizes := map[string]int64{}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		sizes[entry.Name()] = info.Size()
	}
	return sizes, err
}

// MemoryPath is the folder to restore from, once CheckMemory has passed it.
func (v *Store) MemoryPath(id string) string { return filepath.Join(v.snapshots, id, memoryDir) }

// FilesPath is a snapshot's tar of files, to be read once CheckFiles has passed it.
func (v *Store) FilesPath(id string) string { return filepath.Join(v.snapshots, id, filesTar) }

// Has reports whether there is a folder for a snapshot.
func (v *Store) Has(id string) bool { return exists(v.Path(id)) }

// HasMemory reports whether a snapshot's folder holds memory, whatever its record says.
func (v *Store) HasMemory(id string) bool { return exists(v.MemoryPath(id)) }

// HasFiles reports whether it holds a tar of files.
func (v *Store) HasFiles(id string) bool { return exists(v.FilesPath(id)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Size adds up the files of a snapshot.
func (v *Store) Size(id string) (bytes int64) {
	sizes, _ := sizesIn(v.MemoryPath(id)) // One of files alone has none.
	for _, size := range sizes {
		bytes += size
	}
	if info, err := os.Stat(v.FilesPath(id)); err == nil {
		bytes += info.Size()
	}
	return bytes
}

// Remove deletes a snapshot now. If that fails or is held off, Collect tries again.
func (v *Store) Remove(id string) {
	if id != "" && (!v.pinned(everything) || v.IsCache(id)) {
		_ = os.RemoveAll(filepath.Join(v.snapshots, id))
		v.verified.forget(id)
	}
}
