// Package changes lists the files that a sandbox has added, changed and removed
// since its image or a snapshot. It reads only archives, never the sandbox.
package changes

import (
	"context"
	"fmt"
	"os"
	"path"

	"cubby/internal/storage/image/erofs"
	"cubby/internal/storage/image/tree"
)

// A Report is cut short, and says so, at any of these.
const (
	MaxChanges    = 100_000
	MaxPathBytes  = 16 << 20 // all the listed paths together
	MaxPatchBytes = 8 << 20
	// MaxPatchInput bounds all that is read in order to make a patch.
	MaxPatchInput = 256 << 20
)

// MaxPatchFileBytes is the size above which a patch only names a file.
const MaxPatchFileBytes = 1 << 20

const (
	Added   = "added"
	Changed = "changed"
	Removed = "removed"
)

// The types of thing that can change.
const (
	File      = "file"
	Directory = "directory"
	Symlink   = "symlink"
	Pipe      = "pipe"
)

// Request names the files to compare. Baseline and Current are tars of
// an overlay's upper layer, both from sandboxes that ran on Image.
type Request struct {
	// Image is the path of the EROFS file.
	Image string
	// Baseline is the earlier state. If empty, that is the image itself.
	Baseline string
	Current  string
	// Prefix, if set, keeps only that path and what lies beneath it. Links in it are not followed.
	Prefix string
	// Patch asks for a unified diff too.
	Patch bool
}

// Change is one path that differs. Type and Size are those of the new state,
// or of the old for a removal.
type Change struct {
	Path string
	Kind string
	Type string
	Size int64
}

// Report is the outcome. Its text comes from the sandbox, and is untrusted.
type Report struct {
	// Changes is sorted by name within each folder, a folder before its content.
	Changes []Change
	// Patch applies at the root with "patch -p1".
	Patch     string
	Truncated bool
}

// Compare finds what differs in type, content, permissions or owner. Times do
// not count, so a file that was only touched or rewritten as it was is left out.
func Compare(ctx context.Context, request Request) (Report, error) {
	var open []*os.File
	defer func() {
		for _, file := range open {
			_ = file.Close() // only read
		}
	}()
	imageFile, err := os.Open(request.Image)
	if err != nil {
		return Report{}, fmt.Errorf("open the sandbox's image: %w", err)
	}
	open = append(open, imageFile)
	before, err := erofs.Read(imageFile)
	if err != nil {
		return Report{}, err
	}
	after := before.Clone()

	apply := func(files *tree.Tree, archive string) error {
		file, err := os.Open(archive)
		if err != nil {
			return err
		}
		open = append(open, file)
		return files.AddUpper(ctx, file)
	}
	if request.Baseline != "" {
		if err := apply(before, request.Baseline); err != nil {
			return Report{}, fmt.Errorf("read the snapshot's files: %w", err)
		}
	}
	if err := apply(after, request.Current); err != nil {
		return Report{}, fmt.Errorf("read the sandbox's files: %w", err)
	}

	w := newWalker(path.Clean("/" + request.Prefix))
	if err := w.folder(ctx, "/", before.Root, after.Root); err != nil {
		return Report{}, fmt.Errorf("compare files: %w", err)
	}
	report := Report{Changes: make([]Change, len(w.found)), Truncated: w.full}
	for i, found := range w.found {
		report.Changes[i] = found.summary()
	}
	if request.Patch {
		patch, whole, err := makePatch(ctx, w.found)
		if err != nil {
			return Report{}, fmt.Errorf("make the patch: %w", err)
		}
		report.Patch, report.Truncated = patch, w.full || !whole
	}
	return report, nil
}
