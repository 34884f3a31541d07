package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"cubby/internal/service/template/base"
	"cubby/internal/storage/image"
	"cubby/internal/storage/image/tree"
)

// UploadKey is the key in the image store's cache of the upload with that hash.
func UploadKey(hash string) string { return "upload " + hash }

func (b *builder) upload(step Step) (image.Archive, error) {
	key := UploadKey(step.FilesHash)
	if step.archive != nil {
		// A client chooses its uploads' hashes, and must not replace a recipe's own files.
		key = "embedded " + step.FilesHash
	}
	if kept, ok := b.Images.LookupArchive(b.Project, key); ok {
		return kept, nil
	}
	if step.archive == nil {
		return image.Archive{}, errors.New("its files were not uploaded")
	}
	return b.Images.KeepArchive(b.Project, key, func(w io.Writer) error {
		_, err := w.Write(step.archive)
		return err
	})
}

func (b *builder) copy(ctx context.Context, step Step) error {
	archive, err := b.upload(step)
	if err != nil {
		return err
	}
	// The client chose FilesHash, so the key uses the archive's real digest.
	b.key = chain(b.key, archive.Digest)
	written, writtenErr := b.expand(ctx, step.arg(1))
	owner, ownerErr := b.expand(ctx, cmp.Or(step.arg(2), b.user))
	destination, err := b.absolute(ctx, written)
	if err := errors.Join(ownerErr, writtenErr, err); err != nil {
		return err
	}
	b.edit(func(ctx context.Context, files *tree.Tree) (_ bool, err error) {
		c := copier{into: files}
		c.mode, c.setMode, _ = step.mode()
		if c.owner, err = base.FindOwner(files, owner); err != nil {
			return false, err
		}
		uploaded, err := b.files.read(ctx, archive.Path)
		if err != nil {
			return false, err
		}
		intoFolder := strings.HasSuffix(written, "/") || path.Base(written) == "."
		return true, c.copy(uploaded, step.arg(0), destination, intoFolder)
	})
	return nil
}

// copier puts uploaded files into an image's tree.
type copier struct {
	into    *tree.Tree
	owner   base.Owner
	mode    fs.FileMode
	setMode bool
}

func (c copier) copy(uploaded *tree.Tree, source, destination string, intoFolder bool) error {
	// Windows clients may use backslashes in a source, though never in an archive's names.
	node, name := findSource(uploaded, source)
	if node == nil {
		node, name = findSource(uploaded, strings.ReplaceAll(source, `\`, "/"))
	}
	if node == nil {
		return fmt.Errorf("the upload has no %.200q", source)
	}
	if !node.IsDir() && (intoFolder || c.into.Find(destination).IsDir()) {
		destination = path.Join(destination, path.Base(name))
	}
	if err := makeFolders(c.into, path.Dir(destination), c.owner); err != nil {
		return err
	}
	return c.place(node, destination)
}

// findSource finds what a source names or, for a pattern, the folder of its fixed part.
func findSource(uploaded *tree.Tree, source string) (*tree.Node, string) {
	name := path.Clean("/" + source)
	if wild := strings.IndexAny(name, "*?[{"); wild >= 0 && uploaded.Entry(name) == nil {
		name = path.Dir(name[:wild+1])
	}
	if name == "/" {
		return uploaded.Root, name
	}
	return uploaded.Entry(name), name
}

// place merges folders into those that exist, which keep their owners and modes.
func (c copier) place(node *tree.Node, name string) error {
	children, existing := node.Children, c.into.Find(name)
	if existing.IsDir() && node.IsRegular() {
		return fmt.Errorf("the file %.200s would replace a directory", name)
	}
	if !existing.IsDir() || !node.IsDir() {
		node.UID, node.GID = c.owner.UID, c.owner.GID
		if c.setMode && !node.IsSymlink() {
			node.Mode = node.Mode.Type() | c.mode
		}
		if node.IsDir() {
			// Whoever may list a folder may enter it, whatever mode its files get.
			node.Mode |= node.Mode & 0o444 >> 2
			node.Children = map[string]*tree.Node{}
		}
		if err := c.into.Put(name, node); err != nil {
			return err
		}
	}
	for _, child := range slices.Sorted(maps.Keys(children)) {
		if err := c.place(children[child], path.Join(name, child)); err != nil {
			return err
		}
	}
	return nil
}
