package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"cubby/internal/proto/agentapi"
	"cubby/internal/storage/image/erofs"
	"cubby/internal/storage/image/tree"
)

// Draft is an image being edited, for one goroutine's use. Its Files can
// be read and changed until Close; the store changes only on Commit.
type Draft struct {
	Files *tree.Tree

	store *Store
	spool *os.File
	open  []*os.File // all that Files refers to
}

// New starts an empty image.
func (s *Store) New() *Draft {
	return &Draft{Files: tree.New(tree.Dir(0o755)), store: s}
}

// Edit opens a stored image, to read it or to make another from it. The
// result stays usable even if the stored image is collected meanwhile.
func (s *Store) Edit(digest string) (*Draft, error) {
	file, err := os.Open(s.Path(digest))
	if err != nil {
		return nil, fmt.Errorf("open an image: %w", err)
	}
	files, err := erofs.Read(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Draft{Files: files, store: s, open: []*os.File{file}}, nil
}

// AddTar applies an uncompressed archive on top of the files.
func (d *Draft) AddTar(ctx context.Context, archive io.Reader) error {
	if err := d.openSpool(); err != nil {
		return err
	}
	return d.Files.AddTar(ctx, archive, d.spool)
}

// AddUpper applies a sandbox's changes, the tar of an overlay's upper
// layer. The file at path may be removed once AddUpper returns.
func (d *Draft) AddUpper(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("open a sandbox's changes: %w", err)
	}
	d.open = append(d.open, file)
	if err := d.Files.AddUpper(ctx, file); err != nil {
		return fmt.Errorf("apply a sandbox's changes: %w", err)
	}
	// Of what the host mounted, keep the mount point at most.
	if mounts := d.Files.Root.Children[agentapi.Dir[1:]]; mounts.IsDir() {
		clear(mounts.Children)
	}
	return nil
}

// Commit stores the files as an image, and returns its digest.
func (d *Draft) Commit(ctx context.Context) (string, error) {
	hash := sha256.New()
	temp, err := d.store.writeTemp(func(w io.Writer) error {
		return erofs.Write(ctx, io.MultiWriter(w, hash), d.Files)
	})
	if err != nil {
		return "", fmt.Errorf("write an image: %w", err)
	}
	digest := hex.EncodeToString(hash.Sum(nil))
	if err := d.store.add(ctx, temp, digest); err != nil {
		return "", fmt.Errorf("store an image: %w", err)
	}
	return digest, nil
}

// Close releases the open files.
func (d *Draft) Close() {
	for _, file := range d.open {
		_ = file.Close() // nothing that should last was written to it
	}
	d.open = nil
}

// openSpool creates the unlinked temporary file that holds streamed content until Commit.
func (d *Draft) openSpool() error {
	if d.spool != nil {
		return nil
	}
	spool, err := os.CreateTemp(d.store.dir, tempPrefix)
	if err != nil {
		return fmt.Errorf("start an image: %w", err)
	}
	d.spool, d.open = spool, append(d.open, spool)
	return os.Remove(spool.Name())
}
