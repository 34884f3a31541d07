package snapstore

import (
	"os"
	"sync"

	"cubby/internal/util/durable/checksum"
)

// verified remembers the version that each file of a snapshot had when it last matched its sums.
type verified struct {
	mu       sync.Mutex
	versions map[string]map[string]checksum.Version
}

// record calls read, which reads the whole file, and remembers the file's version if it succeeds.
func (v *verified) record(id, name string, file *os.File, read func() error) error {
	version, err := checksum.VersionOf(file)
	if err != nil {
		return err
	}
	settled := version.AwaitSettled(version.IsLarge())
	if err := read(); err != nil {
		v.forget(id)
		return err
	}
	if !settled {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.versions[id] == nil {
		v.versions[id] = map[string]checksum.Version{}
	}
	v.versions[id][name] = version
	return nil
}

// has reports whether a reader would get the same pages that matched: nothing has written to the file since, and all of
// it is in the page cache.
func (v *verified) has(id, name string, file *os.File) bool {
	v.mu.Lock()
	known, ok := v.versions[id][name]
	v.mu.Unlock()
	version, err := checksum.VersionOf(file)
	return ok && err == nil && version == known && checksum.IsCached(file, version.Size)
}

func (v *verified) forget(id string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.versions, id)
}
