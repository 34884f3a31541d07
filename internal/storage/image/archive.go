package image

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"path/filepath"
	"time"
)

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
	hash := sha256.New()
	temp, err := s.writeTemp(func(w io.Writer) error { return write(io.MultiWriter(w, hash)) })
	if err != nil {
		return Archive{}, err
	}
	kept := s.archive(hex.EncodeToString(hash.Sum(nil)))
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
