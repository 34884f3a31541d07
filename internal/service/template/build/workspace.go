package build

import (
	"context"
	"os"

	"cubby/internal/service/template/base"
	"cubby/internal/storage/image"
	"cubby/internal/storage/image/tree"
)

// edit changes the file tree, and reports whether it did.
type edit func(context.Context, *tree.Tree) (changed bool, err error)

// workspace is a build's file tree. Edits wait until the tree is needed, which
// in a build that is wholly cached is never.
type workspace struct {
	images *image.Store
	// mounted is the image that a machine can mount: at first the one to start from.
	mounted string
	pending []edit
	edited  bool

	builder *image.Builder
	preview *image.Preview
	// stale is true while mounted lacks some change in the builder.
	stale bool
	// open holds the uploads that the builder refers to.
	open []*os.File
}

func (w *workspace) queue(change edit) { w.pending, w.edited = append(w.pending, change), true }

func (w *workspace) addLayer(path string) {
	w.queue(func(ctx context.Context, _ *tree.Tree) (bool, error) { return true, w.builder.AddUpper(ctx, path) })
}

// tree returns the files with every edit so far.
func (w *workspace) tree(ctx context.Context) (_ *tree.Tree, err error) {
	if w.builder == nil {
		if w.builder, err = w.images.Edit(w.mounted); err != nil {
			return nil, err
		}
	}
	for ; len(w.pending) > 0; w.pending = w.pending[1:] {
		changed, err := w.pending[0](ctx, w.builder.Files)
		if err != nil {
			return nil, err
		}
		w.stale = w.stale || changed
	}
	return w.builder.Files, nil
}

// mountable returns an image, named as by a digest, that holds every edit so far.
func (w *workspace) mountable(ctx context.Context) (string, error) {
	if !w.edited {
		return w.mounted, nil
	}
	files, err := w.tree(ctx)
	if err != nil || !w.stale {
		return w.mounted, err
	}
	if w.preview == nil {
		if w.preview, err = w.images.NewPreview(); err != nil {
			return "", err
		}
	}
	w.mounted, w.stale = w.preview.Name, false
	return w.mounted, w.preview.Update(ctx, files)
}

func (w *workspace) commit(ctx context.Context) (string, error) {
	files, err := w.tree(ctx)
	switch {
	case err != nil:
		return "", err
	case !files.Find("/bin/bash").IsRegular():
		return "", base.ErrNoBash
	case w.preview == nil && !w.stale:
		return w.mounted, nil
	}
	w.dropPreview()
	return w.builder.Commit(ctx)
}

// read opens a plain tar as a tree of its own, whose files last until close.
func (w *workspace) read(ctx context.Context, path string) (*tree.Tree, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	w.open = append(w.open, file)
	files := tree.New(tree.Dir(0o755))
	return files, files.AddUpper(ctx, file)
}

func (w *workspace) dropPreview() {
	if w.preview != nil {
		w.preview.Close()
		w.preview = nil
	}
}

func (w *workspace) close() {
	w.dropPreview()
	if w.builder != nil {
		w.builder.Close()
	}
	for _, file := range w.open {
		_ = file.Close() // It was only read.
	}
}
