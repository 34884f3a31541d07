package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"cubby/internal/util/durable/checksum"
)

const (
	// grace is how long a caller has to record an image that it made or
	// recalled, before Collect may take it.
	grace = time.Hour
	// settling is what Settle leaves of that, for others that were given the same image.
	settling = 10 * time.Second
	// refreshAfter spares Recall a write for every use of a recipe.
	refreshAfter = time.Hour
)

// recipe is the stored form of a cache entry, which names an image or an archive.
type recipe struct {
	Image   Image  `json:"image,omitzero"`
	Archive string `json:"archive,omitempty"`
	// Weak keeps the entry from keeping its image.
	Weak bool      `json:"weak,omitempty"`
	Used time.Time `json:"used"`
	// Sum covers the image's defaults, which its digest does not. Earlier builds wrote none.
	Sum uint32 `json:"sum,omitempty"`
}

func (r recipe) sum() uint32 {
	encoded, _ := json.Marshal(r.Image) // Strings always encode.
	return crc32.ChecksumIEEE(encoded)
}

func (r recipe) digest() string { return cmp.Or(r.Archive, r.Image.Digest) }

// Remember notes that a project's recipe, named by key, gives img.
func (s *Store) Remember(project, key string, img Image) error {
	return s.remember(project, key, recipe{Image: img})
}

// RememberWhileUsed is like Remember, for only as long as something else keeps the image.
func (s *Store) RememberWhileUsed(project, key string, img Image) error {
	return s.remember(project, key, recipe{Image: img, Weak: true})
}

func (s *Store) remember(project, key string, entry recipe) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := os.Stat(s.Path(entry.Image.Digest)); err != nil {
		return fmt.Errorf("remember an image: %w", err)
	}
	if err := s.writeRecipe(s.recipePath(project, key), entry); err != nil {
		return fmt.Errorf("remember an image: %w", err)
	}
	return nil
}

// Lookup returns the image remembered for a project's key, if it is still there and whole.
func (s *Store) Lookup(project, key string) (Image, bool) {
	entry, ok := s.recall(project, key)
	return entry.Image, ok && entry.Archive == ""
}

func (s *Store) recall(project, key string) (recipe, bool) {
	entry, ok := s.handOut(project, key)
	if !ok {
		return recipe{}, false
	}
	if err := s.check(context.Background(), s.fileOf(entry), entry.digest()); err != nil {
		slog.Warn("a cached image cannot be used, and has to be made again", "digest", entry.digest(), "error", err)
		return recipe{}, false
	}
	return entry, true
}

func (s *Store) fileOf(entry recipe) string {
	if entry.Archive != "" {
		return s.archive(entry.Archive).Path
	}
	return s.Path(entry.Image.Digest)
}

func (s *Store) handOut(project, key string) (recipe, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := s.recipePath(project, key)
	entry, err := readRecipe(path)
	if err != nil {
		return recipe{}, false
	}
	if _, err := os.Stat(s.fileOf(entry)); err != nil {
		return recipe{}, false
	}
	s.handedOut[entry.digest()] = time.Now()
	if time.Since(entry.Used) > refreshAfter {
		// If this fails (a full disk), the entry merely expires sooner.
		_ = s.writeRecipe(path, entry)
	}
	return entry, true
}

// Collect removes every image or archive that is neither in inUse, nor remembered or
// recalled within keepCachedFor, and forgets the recipes that led to them.
// An image made or recalled in the last hour stays too: its build may be under
// way, or may have ended since the caller listed inUse. Only inUse keeps a damaged one.
// Each removal goes through unlessPinned, for an image that has come into use since.
func (s *Store) Collect(inUse map[string]bool, keepCachedFor time.Duration, unlessPinned func(digest string, remove func() error) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	files, err := os.ReadDir(s.dir)
	if err != nil {
		return fmt.Errorf("collect images: %w", err)
	}
	maps.DeleteFunc(s.handedOut, func(_ string, at time.Time) bool { return time.Since(at) > grace })
	keep := map[string]bool{}
	maps.Copy(keep, inUse)
	for digest := range s.handedOut {
		keep[digest] = true
	}

	digestOf := map[string]string{}
	for _, file := range files {
		if digest, ok := digestIn(strings.TrimSuffix(file.Name(), checkedSuffix)); ok {
			digestOf[file.Name()] = digest
		} else if strings.HasSuffix(file.Name(), recipeSuffix) {
			// An unreadable entry names no image, and so is removed.
			entry, _ := readRecipe(filepath.Join(s.dir, file.Name()))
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

func (s *Store) recipePath(project, key string) string {
	name := sha256.Sum256(fmt.Appendf(nil, "%q %q", project, key))
	return filepath.Join(s.dir, fmt.Sprintf("%x%s", name, recipeSuffix))
}

func (s *Store) writeRecipe(path string, entry recipe) error {
	entry.Used, entry.Sum = time.Now(), entry.sum()
	temp, err := s.writeTemp(func(w io.Writer) error {
		return json.NewEncoder(w).Encode(entry)
	})
	if err != nil {
		return err
	}
	return s.publish(temp, path)
}

func readRecipe(path string) (recipe, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return recipe{}, err
	}
	var entry recipe
	if err := json.Unmarshal(text, &entry); err != nil {
		return recipe{}, err
	}
	if entry.Sum != 0 && entry.Sum != entry.sum() {
		return recipe{}, checksum.ErrMismatch
	}
	return entry, nil
}
