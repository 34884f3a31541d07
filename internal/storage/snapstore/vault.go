// Package snapstore keeps snapshots, and the builds of Cubby that can restore them.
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
	draftSuffix = ".draft"
	// Cached snapshots go when they are unused for a day, or are too many.
	cacheLife  = 24 * time.Hour
	cacheCount = 32
)

// Store is two folders of a data directory. Nothing in them is collected while
// it is pinned or a record names it.
type Store struct {
	snapshots, binaries string
	// Binary is the digest of the running build.
	Binary string

	mu   sync.Mutex
	pins map[string]int
	// removing holds the names that are being collected. Each channel is closed when that is over.
	removing map[string]chan struct{}

	verified verified
	digests  checksum.Digests
	// keeping is held while the running build is copied.
	keeping sync.Mutex
}

// Open makes the folders and puts a copy of the running build in them.
func Open(dataDir string) (*Store, error) {
	v := &Store{snapshots: filepath.Join(dataDir, SnapshotsDir), binaries: filepath.Join(dataDir, BinariesDir), pins: map[string]int{}, removing: map[string]chan struct{}{}}
	v.verified.versions = map[string]map[string]checksum.Version{}
	if err := errors.Join(os.MkdirAll(v.snapshots, 0o700), os.MkdirAll(v.binaries, 0o700)); err != nil {
		return nil, err
	}
	var err error
	if v.Binary, err = ownDigest(); err == nil {
		err = v.keepOwnBinary(context.Background())
	}
	if err != nil {
		return nil, fmt.Errorf("keeping a copy of this build: %w", err)
	}
	v.Pin(v.Binary)
	return v, nil
}

// Path is the folder of a snapshot.
func (v *Store) Path(id string) string { return filepath.Join(v.snapshots, id) }

// Contents gives the path of each snapshot and build, by its id or digest.
func (v *Store) Contents() (map[string]string, error) {
	paths := map[string]string{}
	for _, dir := range []string{v.snapshots, v.binaries} {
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

// Pin protects snapshots, binaries and images, by id or digest, until release is called.
// It waits for any that is being collected, so the caller finds each whole or absent.
func (v *Store) Pin(names ...string) (release func()) {
	count := func(change int) {
		v.mu.Lock()
		defer v.mu.Unlock()
		for _, name := range names {
			if v.pins[name] += change; v.pins[name] == 0 {
				delete(v.pins, name)
			}
		}
	}
	count(1)
	for _, name := range names {
		v.mu.Lock()
		removed := v.removing[name]
		v.mu.Unlock()
		if removed != nil {
			<-removed
		}
	}
	return sync.OnceFunc(func() { count(-1) })
}

// everything is the name that a hold pins.
const everything = "*"

// Hold puts off, until release is called, the removal of whatever a record names now.
func (v *Store) Hold() (release func()) { return v.Pin(everything) }

func (v *Store) pinned(name string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.pins[name] > 0
}

// UnlessPinned calls remove if nothing pins the name. It is for the one goroutine that collects.
func (v *Store) UnlessPinned(name string, remove func() error) error {
	removed := make(chan struct{})
	v.mu.Lock()
	if v.pins[name] > 0 {
		v.mu.Unlock()
		return nil
	}
	v.removing[name] = removed
	v.mu.Unlock()
	defer func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(v.removing, name)
		close(removed)
	}()
	return remove()
}

// Collect removes what is neither pinned nor recorded, and returns every name that is. During a hold it does nothing.
func (v *Store) Collect(recorded func() (map[string]bool, error)) (map[string]bool, error) {
	// A thing is pinned from before it exists until after it is recorded. So
	// whatever is listed first is seen by one of the two looks that follow.
	snapshots, snapshotsErr := os.ReadDir(v.snapshots)
	binaries, binariesErr := os.ReadDir(v.binaries)
	v.mu.Lock()
	pins := slices.Collect(maps.Keys(v.pins))
	v.mu.Unlock()
	inUse, err := recorded()
	if err := errors.Join(err, snapshotsErr, binariesErr); err != nil {
		return nil, err
	}
	// Asked after the records are read: a later hold cannot need what they no longer name.
	if v.pinned(everything) {
		return nil, nil
	}
	for _, name := range append(pins, v.freshCaches(snapshots)...) {
		inUse[name] = true
	}
	for dir, entries := range map[string][]fs.DirEntry{v.snapshots: snapshots, v.binaries: binaries} {
		for _, entry := range entries {
			if name := strings.TrimSuffix(entry.Name(), draftSuffix); !inUse[name] {
				err = errors.Join(err, v.UnlessPinned(name, func() error {
					defer v.digests.Forget(v.BinaryPath(name))
					defer v.verified.forget(name)
					return os.RemoveAll(filepath.Join(dir, entry.Name()))
				}))
			}
		}
	}
	return inUse, err
}

// CacheID names a snapshot that no record keeps, and that only this build will use.
func (v *Store) CacheID(key string) string {
	return fmt.Sprintf("%s%.10x", v.cachePrefix(), sha256.Sum256([]byte(key)))
}

func (v *Store) cachePrefix() string { return "cache-" + v.Binary[:12] + "-" }

// IsCache reports whether an id is from CacheID.
func (v *Store) IsCache(id string) bool { return strings.HasPrefix(id, v.cachePrefix()) }

// Cached reports whether the snapshot exists, and counts that as a use.
func (v *Store) Cached(id string) bool {
	return os.Chtimes(filepath.Join(v.snapshots, id), time.Time{}, time.Now()) == nil
}

// Caches lists the cached snapshots.
func (v *Store) Caches() ([]string, error) {
	ids, err := fs.Glob(os.DirFS(v.snapshots), v.cachePrefix()+"*")
	return slices.DeleteFunc(ids, func(id string) bool { return strings.HasSuffix(id, draftSuffix) }), err
}

func (v *Store) freshCaches(entries []fs.DirEntry) []string {
	ages := map[string]time.Duration{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && v.IsCache(entry.Name()) && time.Since(info.ModTime()) < cacheLife {
			ages[entry.Name()] = time.Since(info.ModTime())
		}
	}
	newest := slices.SortedFunc(maps.Keys(ages), func(a, b string) int { return cmp.Compare(ages[a], ages[b]) })
	return newest[:min(len(newest), cacheCount)]
}
