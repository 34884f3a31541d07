package snapstore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"cubby/internal/model"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/durable"
)

// A snapshot's folder holds one or both of memoryDir and filesTar, and their checksums.
const (
	memoryDir = "memory"
	filesTar  = "files.tar"
)

// Options says what a snapshot contains, and whether it is synced to disk.
type Options struct {
	Memory bool
	// FilesToo saves the tar of files beside the memory, for memory that must not be restored just to read the files.
	FilesToo bool
	// Transient skips the wait for the disk, for a snapshot that no record will name.
	Transient bool
}

// Write creates the snapshot with that id, which the caller has pinned, from what save writes. The snapshot appears
// atomically.
func (s *Store) Write(id string, options Options, save func(model.SaveTarget) error) error {
	final := s.Path(id)
	temp := final + tempSuffix
	defer os.RemoveAll(temp)
	if err := errors.Join(os.RemoveAll(temp), os.Mkdir(temp, 0o700)); err != nil {
		return err
	}
	var err error
	tar := filepath.Join(temp, filesTar)
	switch {
	case !options.Memory:
		err = writeFiles(tar, save)
	case options.FilesToo:
		err = writeFiles(tar, func(target model.SaveTarget) error { return writeMemory(temp, target, save) })
	default:
		err = writeMemory(temp, model.SaveTarget{}, save)
	}
	crashpoint.Reach("save", "drafted")
	if err != nil {
		return err
	}
	if options.Transient {
		if err := s.sum(id, temp); err != nil {
			return err
		}
		return os.Rename(temp, final)
	}
	// Checksums are computed while the disk syncs.
	var finishing errgroup.Group
	finishing.Go(func() error { return s.sum(id, temp) })
	finishing.Go(func() error { return durable.Sync(temp) })
	if err := finishing.Wait(); err != nil {
		return err
	}
	return durable.Publish(temp, final)
}

// AddFiles adds a tar of files to a memory snapshot.
func (s *Store) AddFiles(id string, save func(model.SaveTarget) error) error {
	final := s.FilesPath(id)
	temp := final + tempSuffix
	defer os.Remove(temp)
	if err := writeFiles(temp, save); err != nil {
		return err
	}
	// The checksums are written first, since a tar without them counts as damaged.
	if err := s.sumFiles(id, temp, durable.WriteFile); err != nil {
		return err
	}
	return durable.Publish(temp, final)
}

// CopyFiles creates the pinned snapshot to, with only the files of from. It uses hard links, and so no disk space.
func (s *Store) CopyFiles(from, to string) error {
	temp := s.Path(to) + tempSuffix
	defer os.RemoveAll(temp)
	names, err := fs.Glob(os.DirFS(s.Path(from)), "files.*")
	err = errors.Join(err, os.Mkdir(temp, 0o700))
	for _, name := range names {
		if err == nil && filepath.Ext(name) != tempSuffix {
			err = os.Link(filepath.Join(s.Path(from), name), filepath.Join(temp, name))
		}
	}
	if err != nil {
		return err
	}
	return durable.Publish(temp, s.Path(to))
}

func writeFiles(path string, save func(model.SaveTarget) error) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(save(model.SaveTarget{Files: file}), file.Close())
}

// writeMemory calls save with a folder for the memory added to target.
func writeMemory(temp string, target model.SaveTarget, save func(model.SaveTarget) error) error {
	target.Memory = filepath.Join(temp, memoryDir)
	if err := os.Mkdir(target.Memory, 0o700); err != nil {
		return err
	}
	err := save(target)
	if err != nil {
		// After a failure gVisor keeps the files open, so removing them would free nothing.
		partial, _ := sizesIn(target.Memory)
		for name := range partial {
			_ = os.Truncate(filepath.Join(target.Memory, name), 0)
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
func (s *Store) MemoryPath(id string) string { return filepath.Join(s.snapshots, id, memoryDir) }

// FilesPath is a snapshot's tar of files, to be read once CheckFiles has passed it.
func (s *Store) FilesPath(id string) string { return filepath.Join(s.snapshots, id, filesTar) }

// Has reports whether there is a folder for a snapshot.
func (s *Store) Has(id string) bool { return exists(s.Path(id)) }

// HasMemory reports whether a snapshot's folder holds memory, whatever its record says.
func (s *Store) HasMemory(id string) bool { return exists(s.MemoryPath(id)) }

func (s *Store) HasFiles(id string) bool { return exists(s.FilesPath(id)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func (s *Store) Size(id string) (bytes int64) {
	sizes, _ := sizesIn(s.MemoryPath(id)) // A snapshot of only files has no memory.
	for _, size := range sizes {
		bytes += size
	}
	if info, err := os.Stat(s.FilesPath(id)); err == nil {
		bytes += info.Size()
	}
	return bytes
}

// Remove deletes a snapshot now. If that fails, or PinAll defers it, Collect retries.
func (s *Store) Remove(id string) {
	if !s.pinned(everything) || s.IsCache(id) {
		s.Discard(id)
	}
}

// Discard deletes a snapshot that no record ever referenced, even while PinAll is in effect. If that fails, Collect
// retries.
func (s *Store) Discard(id string) {
	if id != "" {
		_ = os.RemoveAll(s.Path(id))
		s.verified.forget(id)
	}
}
