package tree

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
)

const (
	// An OCI layer marks removals with empty files of these names.
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"

	// An overlay's upper layer marks a removal with the device 0:0, and a
	// folder that was removed and made anew with this attribute.
	opaqueRecord = "SCHILY.xattr.trusted.overlay.opaque"
)

// AddTar applies a plain archive on top of the tree. Its files' bytes
// are appended to spool, which must stay open while the tree is in use.
//
// As for every layer, devices and extended attributes are dropped, and the tree must be discarded after an error.
func (t *Tree) AddTar(ctx context.Context, r io.Reader, spool *os.File) error {
	archive := newStream(ctx, r)
	entries, err := t.readEntries(ctx, archive, spoolTo(spool, archive))
	if err != nil {
		return err
	}
	return t.place(ctx, entries)
}

// AddOCILayer is like AddTar for an uncompressed layer of an OCI image.
func (t *Tree) AddOCILayer(ctx context.Context, r io.Reader, spool *os.File) error {
	archive := newStream(ctx, r)
	entries, err := t.readEntries(ctx, archive, spoolTo(spool, archive))
	if err != nil {
		return err
	}
	// Whiteouts go first, because they hide only what earlier layers hold. They
	// follow no link, because this layer may replace it with a folder.
	files := entries[:0]
	for _, member := range entries {
		dir, base := path.Split(member.name)
		hidden, isWhiteout := strings.CutPrefix(base, whiteoutPrefix)
		if !isWhiteout {
			files = append(files, member)
		} else if parent := t.findNoFollow(dir); parent.IsDir() && base == opaqueMarker {
			clear(parent.Children)
		} else if parent.IsDir() {
			delete(parent.Children, hidden)
		}
	}
	return t.place(ctx, files)
}

// AddUpper applies a sandbox's changes, the tar of an overlay's upper
// layer. The file must stay open while the tree is in use.
func (t *Tree) AddUpper(ctx context.Context, file *os.File) error {
	about, err := file.Stat()
	if err != nil {
		return err
	}
	whole := io.NewSectionReader(file, 0, about.Size())
	entries, err := t.readEntries(ctx, tar.NewReader(whole), inPlace(whole))
	if err != nil {
		return err
	}
	for _, member := range entries {
		if !member.opaque {
			continue
		}
		if dir := t.findNoFollow(member.name); dir.IsDir() {
			clear(dir.Children)
		}
	}
	if err := t.place(ctx, entries); err != nil {
		return err
	}
	t.restoreSourceTimes(entries)
	return nil
}

// place puts entries into the tree in order. A device leaves its name empty,
// which is also what an overlay's whiteout means.
func (t *Tree) place(ctx context.Context, entries []entry) error {
	devices := map[string]bool{}
	for _, member := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		node := member.node
		if member.link != "" && !devices[member.link] {
			if node = t.Entry(member.link); node == nil || node.IsDir() {
				return fmt.Errorf("%.200q is a hard link to %.200q, which is no file", member.name, member.link)
			}
		}
		if node == nil {
			devices[member.name] = true
			t.Remove(member.name)
			continue
		}
		delete(devices, member.name)
		if err := t.put(member.name, node); err != nil {
			return err
		}
	}
	return nil
}
