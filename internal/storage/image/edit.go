package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"cubby/internal/proto/agentapi"
	"cubby/internal/storage/image/erofs"
	"cubby/internal/storage/image/tree"
)

// Builder makes an image, and is for one goroutine's use. Its Files can
// be read and changed until Close; the store changes only on Commit.
type Builder struct {
	Files *tree.Tree

	store *Store
	spool *os.File
	open  []*os.File // all that Files refers to
}

// New starts an empty image.
func (s *Store) New() *Builder {
	return &Builder{Files: tree.New(tree.Dir(0o755)), store: s}
}

// Edit opens a stored image, to read it or to make another from it. The
// result stays usable even if the stored image is collected meanwhile.
func (s *Store) Edit(digest string) (*Builder, error) {
	file, err := os.Open(s.Path(digest))
	if err != nil {
		return nil, fmt.Errorf("open an image: %w", err)
	}
	files, err := erofs.Read(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Builder{Files: files, store: s, open: []*os.File{file}}, nil
}

// AddTar applies an uncompressed archive on top of the files.
func (b *Builder) AddTar(ctx context.Context, archive io.Reader) error {
	if err := b.openSpool(); err != nil {
		return err
	}
	return b.Files.AddTar(ctx, archive, b.spool)
}

// AddUpper applies a sandbox's changes, the tar of an overlay's upper
// layer. The file at path may be removed once AddUpper returns.
func (b *Builder) AddUpper(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("open a sandbox's changes: %w", err)
	}
	b.open = append(b.open, file)
	if err := b.Files.AddUpper(ctx, file); err != nil {
		return fmt.Errorf("apply a sandbox's changes: %w", err)
	}
	// Of what the host mounted, keep the mount point at most.
	if mounts := b.Files.Root.Children[agentapi.Dir[1:]]; mounts.IsDir() {
		clear(mounts.Children)
	}
	return nil
}

// Commit stores the files as an image, and returns its digest.
func (b *Builder) Commit(ctx context.Context) (string, error) {
	temp, digest, err := b.store.writeDigested(func(w io.Writer) error { return erofs.Write(ctx, w, b.Files) })
	if err != nil {
		return "", fmt.Errorf("write an image: %w", err)
	}
	if err := b.store.add(ctx, temp, digest); err != nil {
		return "", fmt.Errorf("store an image: %w", err)
	}
	return digest, nil
}

func (b *Builder) Close() {
	for _, file := range b.open {
		_ = file.Close() // nothing that should last was written to it
	}
	b.open = nil
}

// openSpool creates the unlinked temporary file that holds streamed content until Commit.
func (b *Builder) openSpool() error {
	if b.spool != nil {
		return nil
	}
	spool, err := os.CreateTemp(b.store.dir, tempPrefix)
	if err != nil {
		return fmt.Errorf("start an image: %w", err)
	}
	b.spool, b.open = spool, append(b.open, spool)
	return os.Remove(spool.Name())
}
