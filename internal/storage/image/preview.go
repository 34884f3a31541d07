package image

import (
	"errors"
	"os"
	"path/filepath"

	"cubby/internal/storage/image/erofs"
	"cubby/internal/util/headroom"
)

// Preview is a file in which an edited image can be mounted without being committed.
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

// Close removes the preview. If that fails, the next Open removes it.
func (p *Preview) Close() {
	_ = p.file.Close()
	_ = os.RemoveAll(filepath.Dir(p.file.Name()))
}
