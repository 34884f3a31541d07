// Package tree holds a root file system in memory: every name, owner and mode,
// and for each file a reference to where its bytes lie on disk. Archives from
// registries and sandboxes are merged here, so the host never unpacks one and
// never follows a path that they control.
package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

// The limits count all that was ever put into a tree, even if since removed.
const (
	MaxEntries = 2_000_000
	MaxBytes   = 64 << 30
	MaxDepth   = 256
	// MaxNameBytes bounds all the paths and link targets together.
	MaxNameBytes = 512 << 20
)

// Linux's own limits.
const (
	maxName     = 255
	maxPath     = 4095
	maxSymlinks = 40
)

// ErrLimit marks input that is too large or too deep for an image.
var ErrLimit = errors.New("over the limit of an image")

// Node is a folder, regular file, symbolic link or named pipe. Hard links are
// several names for one Node.
type Node struct {
	Mode     fs.FileMode
	UID, GID uint32
	ModTime  time.Time

	Children map[string]*Node  // of a folder
	Content  *io.SectionReader // of a regular file; read it through Reader
	Target   string            // of a symbolic link
}

// Dir returns an empty folder that root owns.
func Dir(perm fs.FileMode) *Node {
	return &Node{Mode: fs.ModeDir | perm, ModTime: time.Unix(0, 0), Children: map[string]*Node{}}
}

// File returns a regular file that root owns.
func File(perm fs.FileMode, content []byte) *Node {
	section := io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))
	return &Node{Mode: perm, ModTime: time.Unix(0, 0), Content: section}
}

// IsDir reports whether n is a folder. A nil Node is not.
func (n *Node) IsDir() bool { return n != nil && n.Mode.IsDir() }

// IsRegular reports whether n is a regular file. A nil Node is not.
func (n *Node) IsRegular() bool { return n != nil && n.Mode.IsRegular() }

// IsSymlink reports whether n is a symbolic link. A nil Node is not.
func (n *Node) IsSymlink() bool { return n != nil && n.Mode.Type() == fs.ModeSymlink }

// Size is the length of a file's content or of a link's target.
func (n *Node) Size() int64 {
	if n.IsRegular() {
		return n.Content.Size()
	}
	return int64(len(n.Target))
}

// Reader returns a new reader of a regular file's content. For any other Node, even nil, it is empty.
func (n *Node) Reader() *io.SectionReader {
	if !n.IsRegular() {
		return io.NewSectionReader(strings.NewReader(""), 0, 0)
	}
	return io.NewSectionReader(n.Content.Outer())
}

// Names lists a folder's children in byte order. Any other Node, even nil, has none.
func (n *Node) Names() []string {
	if !n.IsDir() {
		return nil
	}
	return slices.Sorted(maps.Keys(n.Children))
}

// Child returns nil unless n is a folder that has the name.
func (n *Node) Child(name string) *Node {
	if !n.IsDir() {
		return nil
	}
	return n.Children[name]
}

// Tree is a root file system. Its methods take paths with or without a leading
// slash, and resolve them as a process confined to the tree would.
type Tree struct {
	Root *Node
	used usage
}

type usage struct{ entries, bytes, nameBytes int64 }

// New returns a tree that holds root and all beneath it.
func New(root *Node) *Tree {
	t := &Tree{Root: root}
	t.count(root)
	return t
}

func (t *Tree) count(dir *Node) {
	for _, child := range dir.Children {
		t.used.entries++
		t.count(child)
	}
}

// Clone returns a tree with folders of its own. Other nodes are shared.
func (t *Tree) Clone() *Tree {
	return &Tree{Root: cloneFolders(t.Root), used: t.used}
}

func cloneFolders(node *Node) *Node {
	if !node.IsDir() {
		return node
	}
	clone := *node
	clone.Children = make(map[string]*Node, len(node.Children))
	for name, child := range node.Children {
		clone.Children[name] = cloneFolders(child)
	}
	return &clone
}

// Find returns the node at name, following symbolic links, or nil.
func (t *Tree) Find(name string) *Node {
	node, _, _ := t.resolve(name, false)
	return node
}

// Entry is like Find, but does not follow a link at the end of name. The root is no entry.
func (t *Tree) Entry(name string) *Node {
	dir, base := path.Split(name)
	return t.Find(dir).Child(base)
}

// Put gives node a name, in place of whatever had it, and makes missing
// parents. A folder put over a folder takes over its children.
func (t *Tree) Put(name string, node *Node) error {
	if err := t.charge(usage{entries: 1}); err != nil {
		return err
	}
	return t.put(clean(name), node)
}

func (t *Tree) put(name string, node *Node) error {
	if name == "/" {
		if !node.IsDir() {
			return errors.New("the root must be a directory")
		}
		node.Children, t.Root = t.Root.Children, node
		return nil
	}
	dir, base := path.Split(name)
	parent, depth, err := t.resolve(dir, true)
	if err == nil {
		err = checkChild(parent, depth, base)
	}
	if err != nil {
		return fmt.Errorf("%.200q: %w", name, err)
	}
	if old := parent.Children[base]; old.IsDir() && node.IsDir() {
		node.Children = old.Children
	}
	parent.Children[base] = node
	return nil
}

// Remove takes away a name and all beneath it, if it exists.
func (t *Tree) Remove(name string) {
	dir, base := path.Split(clean(name))
	if parent := t.Find(dir); parent.IsDir() {
		delete(parent.Children, base)
	}
}

// resolve follows name, and every link on the way, to a node and its depth.
func (t *Tree) resolve(name string, makeFolders bool) (*Node, int, error) {
	stack := []*Node{t.Root}
	links, length := 0, len(name)
	for name != "" {
		var part string
		part, name, _ = strings.Cut(name, "/")
		dir := stack[len(stack)-1]
		if !dir.IsDir() {
			return nil, 0, syscall.ENOTDIR
		}
		switch child := dir.Children[part]; {
		case part == "" || part == ".":
		case part == "..":
			stack = stack[:max(1, len(stack)-1)]
		case child.IsSymlink():
			// Bounding the length too keeps a chain of long links from multiplying the work.
			links, length = links+1, length+len(child.Target)
			if links > maxSymlinks || length > 2*maxPath {
				return nil, 0, syscall.ELOOP
			}
			if path.IsAbs(child.Target) {
				stack = stack[:1]
			}
			name = child.Target + "/" + name
		case child != nil:
			stack = append(stack, child)
		case makeFolders:
			if err := errors.Join(checkChild(dir, len(stack)-1, part), t.charge(usage{entries: 1})); err != nil {
				return nil, 0, err
			}
			child = Dir(0o755)
			dir.Children[strings.Clone(part)] = child
			stack = append(stack, child)
		default:
			return nil, 0, fs.ErrNotExist
		}
	}
	return stack[len(stack)-1], len(stack) - 1, nil
}

// findNoFollow returns the node at a clean name, following no link, or nil.
func (t *Tree) findNoFollow(name string) *Node {
	node := t.Root
	for part := range strings.SplitSeq(name, "/") {
		if part != "" && node != nil {
			node = node.Children[part]
		}
	}
	return node
}

func checkChild(parent *Node, parentDepth int, name string) error {
	switch {
	case !parent.IsDir():
		return syscall.ENOTDIR
	case len(name) > maxName:
		return syscall.ENAMETOOLONG
	case parentDepth >= MaxDepth:
		return fmt.Errorf("%w: directories nested more than %d deep", ErrLimit, MaxDepth)
	}
	return nil
}

func (t *Tree) charge(more usage) error {
	switch {
	case more.entries > MaxEntries-t.used.entries:
		return fmt.Errorf("%w: more than %d files", ErrLimit, MaxEntries)
	case more.bytes > MaxBytes-t.used.bytes:
		return fmt.Errorf("%w: more than %d GiB of files", ErrLimit, MaxBytes>>30)
	case more.nameBytes > MaxNameBytes-t.used.nameBytes:
		return fmt.Errorf("%w: more than %d MiB of file names", ErrLimit, MaxNameBytes>>20)
	}
	t.used.entries += more.entries
	t.used.bytes += more.bytes
	t.used.nameBytes += more.nameBytes
	return nil
}

// clean makes name absolute, which leaves no ".." in it.
func clean(name string) string { return path.Clean("/" + name) }
