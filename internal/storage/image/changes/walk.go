package changes

import (
	"context"
	"crypto/sha256"
	"io"
	"path"
	"slices"
	"strings"

	"cubby/internal/proto/agentapi"
	"cubby/internal/storage/image/tree"
)

// hostProvided holds the paths that the host puts into a sandbox.
var hostProvided = map[string]bool{
	agentapi.Dir: true, "/proc": true, "/sys": true, "/dev": true,
	"/etc/hosts": true, "/etc/hostname": true, "/etc/resolv.conf": true,
}

// difference is a path and what it held at each time; nil stands for nothing.
type difference struct {
	path          string
	before, after *tree.Node
	sameContent   bool
}

func (d difference) summary() Change {
	kind, node := Changed, d.after
	if d.before == nil {
		kind = Added
	} else if d.after == nil {
		kind, node = Removed, d.before
	}
	change := Change{Path: d.path, Kind: kind, Type: Pipe, Size: node.Size()}
	switch {
	case node.IsRegular():
		change.Type = File
	case node.IsDir():
		change.Type = Directory
	case node.IsSymlink():
		change.Type = Symlink
	}
	return change
}

// walker goes through two trees side by side.
type walker struct {
	prefix string
	// digests ensures that each file is read once, however many hard links it has.
	digests map[*tree.Node][sha256.Size]byte
	buffer  []byte

	found     []difference
	pathBytes int
	full      bool
}

func newWalker(prefix string) *walker {
	return &walker{prefix: prefix, digests: map[*tree.Node][sha256.Size]byte{}, buffer: make([]byte, 256<<10)}
}

// folder compares what lies beneath dir. Either node may be nil, or no folder.
func (w *walker) folder(ctx context.Context, dir string, before, after *tree.Node) error {
	names := append(before.Names(), after.Names()...)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if err := ctx.Err(); err != nil || w.full {
			return err
		}
		was, is := before.Child(name), after.Child(name)
		if was == is {
			continue
		}
		name = path.Join(dir, name)
		wanted := within(name, w.prefix)
		if hostProvided[name] || (!wanted && !within(w.prefix, name)) {
			continue
		}
		if wanted {
			if err := w.compare(difference{path: name, before: was, after: is}); err != nil {
				return err
			}
		}
		if err := w.folder(ctx, name, was, is); err != nil {
			return err
		}
	}
	return nil
}

// compare records d, unless its two sides are alike.
func (w *walker) compare(d difference) error {
	if was, is := d.before, d.after; was != nil && is != nil && was.Mode.Type() == is.Mode.Type() {
		var err error
		if d.sameContent, err = w.sameContent(was, is); err != nil {
			return err
		}
		if d.sameContent && was.Mode == is.Mode && was.UID == is.UID && was.GID == is.GID {
			return nil
		}
	}
	w.pathBytes += len(d.path)
	w.full = len(w.found) == MaxChanges || w.pathBytes > MaxPathBytes
	if !w.full {
		w.found = append(w.found, d)
	}
	return nil
}

func (w *walker) sameContent(a, b *tree.Node) (bool, error) {
	if !a.IsRegular() {
		return a.Target == b.Target, nil
	}
	if a.Size() != b.Size() {
		return false, nil
	}
	for _, node := range []*tree.Node{a, b} {
		if _, known := w.digests[node]; !known {
			hash := sha256.New()
			if _, err := io.CopyBuffer(hash, node.Reader(), w.buffer); err != nil {
				return false, err
			}
			w.digests[node] = [sha256.Size]byte(hash.Sum(nil))
		}
	}
	return w.digests[a] == w.digests[b], nil
}

// within reports whether name is dir or lies beneath it.
func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (dir == "/" || rest == "" || rest[0] == '/')
}
