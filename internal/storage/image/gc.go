package image

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// gcGrace is how long a caller has to record an image that it committed or looked up, before Collect may remove it.
	gcGrace = time.Hour
	// settledGrace is what Settle leaves of gcGrace, for other callers that got the same image.
	settledGrace = 10 * time.Second
)

// Settle shortens an image's grace period in Collect. The caller of
// Commit or Lookup calls it after recording or dropping the image.
func (s *Store) Settle(digest string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.returnedAt[digest] = time.Now().Add(settledGrace - gcGrace)
}

// Collect is the store's garbage collection. It removes every image or archive that is neither in inUse nor
// cached or looked up within keepCachedFor, with its cache entries. An image committed or looked up within
// gcGrace stays too: its template build may be running, or may have ended since the caller listed inUse. Only
// inUse keeps a damaged image. Each removal goes through unlessPinned, in case the image has come into use since.
func (s *Store) Collect(inUse map[string]bool, keepCachedFor time.Duration,
	unlessPinned func(digest string, remove func() error) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	files, err := os.ReadDir(s.dir)
	if err != nil {
		return fmt.Errorf("collect images: %w", err)
	}
	maps.DeleteFunc(s.returnedAt, func(_ string, at time.Time) bool { return time.Since(at) > gcGrace })
	keep := map[string]bool{}
	maps.Copy(keep, inUse)
	for digest := range s.returnedAt {
		keep[digest] = true
	}

	digestOf := map[string]string{}
	for _, file := range files {
		if digest, ok := digestIn(strings.TrimSuffix(file.Name(), checkedSuffix)); ok {
			digestOf[file.Name()] = digest
		} else if strings.HasSuffix(file.Name(), entrySuffix) {
			// An unreadable entry names no image, and so is removed.
			entry, _ := readEntry(filepath.Join(s.dir, file.Name()))
			digestOf[file.Name()] = entry.digest()
			if !entry.Weak && time.Since(entry.Used) < keepCachedFor {
				keep[entry.digest()] = true
			}
		}
	}
	var failures []error
	for name, digest := range digestOf {
		if path := filepath.Join(s.dir, name); !keep[digest] || !inUse[digest] && s.digests.HasFailed(path) {
			failures = append(failures, unlessPinned(digest, func() error {
				defer s.digests.Forget(path)
				return os.Remove(path)
			}))
		}
	}
	return errors.Join(failures...)
}
