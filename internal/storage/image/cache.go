package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"cubby/internal/util/durable/checksum"
)

// refreshAfter saves Lookup a write for every use of an entry.
const refreshAfter = time.Hour

// cacheEntry is the stored form of an entry of the build cache, which names an image or an archive.
type cacheEntry struct {
	Image   Image  `json:"image,omitzero"`
	Archive string `json:"archive,omitempty"`
	// Weak means that the entry does not protect its image from Collect.
	Weak bool      `json:"weak,omitempty"`
	Used time.Time `json:"used"`
	// Sum is a checksum of the image's defaults, which its digest does not cover. Older releases wrote none.
	Sum uint32 `json:"sum,omitempty"`
}

func (r cacheEntry) sum() uint32 {
	encoded, _ := json.Marshal(r.Image) // Strings always encode.
	return crc32.ChecksumIEEE(encoded)
}

func (r cacheEntry) digest() string { return cmp.Or(r.Archive, r.Image.Digest) }

// Remember caches img under a project's key.
func (s *Store) Remember(project, key string, img Image) error {
	return s.putEntry(project, key, cacheEntry{Image: img})
}

// RememberWhileUsed is like Remember, for only as long as something else keeps the image.
func (s *Store) RememberWhileUsed(project, key string, img Image) error {
	return s.putEntry(project, key, cacheEntry{Image: img, Weak: true})
}

func (s *Store) putEntry(project, key string, entry cacheEntry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := os.Stat(s.Path(entry.Image.Digest)); err != nil {
		return fmt.Errorf("remember an image: %w", err)
	}
	if err := s.writeEntry(s.entryPath(project, key), entry); err != nil {
		return fmt.Errorf("remember an image: %w", err)
	}
	return nil
}

// Lookup returns the image cached under a project's key, if it still exists and is undamaged.
func (s *Store) Lookup(project, key string) (Image, bool) {
	entry, ok := s.lookup(project, key)
	return entry.Image, ok && entry.Archive == ""
}

func (s *Store) lookup(project, key string) (cacheEntry, bool) {
	entry, ok := s.loadEntry(project, key)
	if !ok {
		return cacheEntry{}, false
	}
	if err := s.check(context.Background(), s.fileOf(entry), entry.digest()); err != nil {
		slog.Warn("a cached image cannot be used, and has to be made again", "digest", entry.digest(), "error", err)
		return cacheEntry{}, false
	}
	return entry, true
}

func (s *Store) fileOf(entry cacheEntry) string {
	if entry.Archive != "" {
		return s.archive(entry.Archive).Path
	}
	return s.Path(entry.Image.Digest)
}

func (s *Store) loadEntry(project, key string) (cacheEntry, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := s.entryPath(project, key)
	entry, err := readEntry(path)
	if err != nil {
		return cacheEntry{}, false
	}
	if _, err := os.Stat(s.fileOf(entry)); err != nil {
		return cacheEntry{}, false
	}
	s.returnedAt[entry.digest()] = time.Now()
	if time.Since(entry.Used) > refreshAfter {
		// If this fails (a full disk), the entry merely expires sooner.
		_ = s.writeEntry(path, entry)
	}
	return entry, true
}

func (s *Store) entryPath(project, key string) string {
	name := sha256.Sum256(fmt.Appendf(nil, "%q %q", project, key))
	return filepath.Join(s.dir, fmt.Sprintf("%x%s", name, entrySuffix))
}

func (s *Store) writeEntry(path string, entry cacheEntry) error {
	entry.Used, entry.Sum = time.Now(), entry.sum()
	temp, err := s.writeTemp(func(w io.Writer) error {
		return json.NewEncoder(w).Encode(entry)
	})
	if err != nil {
		return err
	}
	return s.publish(temp, path)
}

func readEntry(path string) (cacheEntry, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return cacheEntry{}, err
	}
	var entry cacheEntry
	if err := json.Unmarshal(text, &entry); err != nil {
		return cacheEntry{}, err
	}
	if entry.Sum != 0 && entry.Sum != entry.sum() {
		return cacheEntry{}, checksum.ErrMismatch
	}
	return entry, nil
}

// Archive is a cached file that is no image: a step's changes, or an upload.
type Archive struct {
	// Digest is the SHA-256 of the file, in bare hexadecimal.
	Digest string
	Path   string
}

func (s *Store) archive(digest string) Archive {
	return Archive{Digest: digest, Path: filepath.Join(s.dir, digest+archiveSuffix)}
}

// KeepArchive caches the output of write under a project's key, replacing any earlier entry.
func (s *Store) KeepArchive(project, key string, write func(io.Writer) error) (Archive, error) {
	temp, digest, err := s.writeDigested(write)
	if err != nil {
		return Archive{}, err
	}
	kept := s.archive(digest)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.returnedAt[kept.Digest] = time.Now()
	if err := s.publishDigested(temp, kept.Path); err != nil {
		return Archive{}, err
	}
	return kept, s.writeEntry(s.entryPath(project, key), cacheEntry{Archive: kept.Digest})
}

// LookupArchive returns the archive cached under a project's key, if it still exists and is undamaged.
func (s *Store) LookupArchive(project, key string) (Archive, bool) {
	entry, ok := s.lookup(project, key)
	return s.archive(entry.Archive), ok && entry.Archive != ""
}
