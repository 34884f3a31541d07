// Package snapstore stores snapshots, and the Cubby binaries that can restore them.
package snapstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"cubby/internal/util/durable/checksum"
)

// These folders of the data directory hold files that never change.
const (
	BinariesDir  = "binaries"
	SnapshotsDir = "snapshots"
)

const (
	tempSuffix = ".draft"
	// Cached snapshots are collected when they are unused for a day, or are too many.
	cacheLife  = 24 * time.Hour
	cacheCount = 32
)

// Store is two folders of a data directory. Nothing in them is garbage collected while it is pinned or a record
// references it.
type Store struct {
	snapshots, binaries string
	// Binary is the digest of the running binary.
	Binary string

	mu   sync.Mutex
	pins map[string]int
	// removing holds the names that are being collected. Each channel is closed when the removal ends.
	removing map[string]chan struct{}

	verified verified
	digests  checksum.Digests
	// copyMu is held while the running binary is copied.
	copyMu sync.Mutex
}

// Open creates the folders, and stores a copy of the running binary.
func Open(dataDir string) (*Store, error) {
	s := &Store{
		snapshots: filepath.Join(dataDir, SnapshotsDir), binaries: filepath.Join(dataDir, BinariesDir),
		pins: map[string]int{}, removing: map[string]chan struct{}{},
	}
	s.verified.versions = map[string]map[string]checksum.Version{}
	if err := errors.Join(os.MkdirAll(s.snapshots, 0o700), os.MkdirAll(s.binaries, 0o700)); err != nil {
		return nil, err
	}
	var err error
	if s.Binary, err = OwnDigest(); err == nil {
		err = s.storeOwnBinary(context.Background())
	}
	if err != nil {
		return nil, fmt.Errorf("keeping a copy of this build: %w", err)
	}
	s.Pin(s.Binary)
	return s, nil
}

func (s *Store) Path(id string) string { return filepath.Join(s.snapshots, id) }

// Contents returns the path of each snapshot and binary, by its id or digest.
func (s *Store) Contents() (map[string]string, error) {
	paths := map[string]string{}
	for _, dir := range []string{s.snapshots, s.binaries} {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			paths[entry.Name()] = filepath.Join(dir, entry.Name())
		}
	}
	return paths, nil
}

// Pin protects snapshots, binaries and images, by id or digest, from garbage collection until release is called. It
// waits for any removal in progress, so the caller finds each complete or absent.
func (s *Store) Pin(names ...string) (release func()) {
	count := func(change int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, name := range names {
			s.pins[name] += change
			if s.pins[name] == 0 {
				delete(s.pins, name)
			}
		}
	}
	count(1)
	for _, name := range names {
		s.mu.Lock()
		removed := s.removing[name]
		s.mu.Unlock()
		if removed != nil {
			<-removed
		}
	}
	return sync.OnceFunc(func() { count(-1) })
}

const everything = "*"

// PinAll pins everything that a record references now, until release is called.
func (s *Store) PinAll() (release func()) { return s.Pin(everything) }

func (s *Store) pinned(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pins[name] > 0
}

// UnlessPinned calls remove if nothing pins the name. Only the garbage collector's goroutine may call it.
func (s *Store) UnlessPinned(name string, remove func() error) error {
	removed := make(chan struct{})
	s.mu.Lock()
	if s.pins[name] > 0 {
		s.mu.Unlock()
		return nil
	}
	s.removing[name] = removed
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.removing, name)
		close(removed)
	}()
	return remove()
}

// Collect removes what is neither pinned nor recorded, and returns the names in use. It does nothing while PinAll is in
// effect.
func (s *Store) Collect(recorded func() (map[string]bool, error)) (map[string]bool, error) {
	// An entry is pinned from before it exists until after it is recorded. So any live entry listed here is then found
	// in the pins or in the records, read in that order.
	snapshots, snapshotsErr := os.ReadDir(s.snapshots)
	binaries, binariesErr := os.ReadDir(s.binaries)
	s.mu.Lock()
	pins := slices.Collect(maps.Keys(s.pins))
	s.mu.Unlock()
	inUse, err := recorded()
	if err := errors.Join(err, snapshotsErr, binariesErr); err != nil {
		return nil, err
	}
	// Checked after the records are read: a later PinAll cannot need what they no longer reference.
	if s.pinned(everything) {
		return nil, nil
	}
	for _, name := range append(pins, s.freshCaches(snapshots)...) {
		inUse[name] = true
	}
	for dir, entries := range map[string][]fs.DirEntry{s.snapshots: snapshots, s.binaries: binaries} {
		for _, entry := range entries {
			if name := strings.TrimSuffix(entry.Name(), tempSuffix); !inUse[name] {
				err = errors.Join(err, s.UnlessPinned(name, func() error {
					defer s.digests.Forget(s.BinaryPath(name))
					defer s.verified.forget(name)
					return os.RemoveAll(filepath.Join(dir, entry.Name()))
				}))
			}
		}
	}
	return inUse, err
}

// CacheID names a snapshot that no record references, and that only this binary will use.
func (s *Store) CacheID(key string) string {
	return fmt.Sprintf("%s%.10x", s.cachePrefix(), sha256.Sum256([]byte(key)))
}

func (s *Store) cachePrefix() string { return "cache-" + s.Binary[:12] + "-" }

// IsCache reports whether an id is from CacheID.
func (s *Store) IsCache(id string) bool { return strings.HasPrefix(id, s.cachePrefix()) }

// Cached reports whether the snapshot exists, and counts that as a use.
func (s *Store) Cached(id string) bool {
	return os.Chtimes(s.Path(id), time.Time{}, time.Now()) == nil
}

func (s *Store) Caches() ([]string, error) {
	ids, err := fs.Glob(os.DirFS(s.snapshots), s.cachePrefix()+"*")
	return slices.DeleteFunc(ids, func(id string) bool { return strings.HasSuffix(id, tempSuffix) }), err
}

func (s *Store) freshCaches(entries []fs.DirEntry) []string {
	ages := map[string]time.Duration{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && s.IsCache(entry.Name()) && time.Since(info.ModTime()) < cacheLife {
			ages[entry.Name()] = time.Since(info.ModTime())
		}
	}
	newest := slices.SortedFunc(maps.Keys(ages), func(a, b string) int { return cmp.Compare(ages[a], ages[b]) })
	return newest[:min(len(newest), cacheCount)]
}
