package image

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"cubby/internal/storage/image/erofs"
	"cubby/internal/util/headroom"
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

// KeepArchive caches what write gives under a project's key, in place of what was there.
func (s *Store) KeepArchive(project, key string, write func(io.Writer) error) (Archive, error) {
	hash := sha256.New()
	temp, err := s.writeTemp(func(w io.Writer) error { return write(io.MultiWriter(w, hash)) })
	if err != nil {
		return Archive{}, err
	}
	kept := s.archive(hex.EncodeToString(hash.Sum(nil)))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handedOut[kept.Digest] = time.Now()
	if err := s.publishDigested(temp, kept.Path); err != nil {
		return Archive{}, err
	}
	return kept, s.writeRecipe(s.recipePath(project, key), recipe{Archive: kept.Digest})
}

// LookupArchive returns the archive kept under a project's key, if it is still there and whole.
func (s *Store) LookupArchive(project, key string) (Archive, bool) {
	entry, ok := s.recall(project, key)
	return s.archive(entry.Archive), ok && entry.Archive != ""
}

// Settle says that the caller of Commit or Recall has recorded the image or
// given it up, so that Collect need not wait long for that.
func (s *Store) Settle(digest string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handedOut[digest] = time.Now().Add(settling - grace)
}

// Preview is a file in which a draft can be mounted without being committed.
type Preview struct {
	// Name stands for a digest, as far as Store.Path is concerned.
	Name string
	*erofs.Growing
	file *os.File
}

// NewPreview returns an empty preview, to be filled by Update.
func (s *Store) NewPreview() (*Preview, error) {
	dir, err := s.TempDir()
	if err != nil {
		return nil, err
	}
	name := filepath.Join(filepath.Base(dir), "preview")
	file, err := os.OpenFile(s.Path(name), os.O_CREATE|os.O_WRONLY, 0o444)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return &Preview{Name: name, Growing: erofs.NewGrowing(headroom.Guard(file)), file: file}, nil
}

// Close removes the preview. What it cannot remove, Open does.
func (p *Preview) Close() {
	_ = p.file.Close()
	_ = os.RemoveAll(filepath.Dir(p.file.Name()))
}
