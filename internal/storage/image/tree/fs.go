package tree

import (
	"io"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"
)

var _ fs.ReadLinkFS = (*Tree)(nil)

// Open implements fs.FS. The Sys method of every fs.FileInfo returns its *Node.
func (t *Tree) Open(name string) (fs.File, error) {
	if !fs.ValidPath(name) {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrInvalid}
	}
	node, _, err := t.resolve(name, false)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	about := info{name: path.Base(name), node: node}
	switch {
	case node.IsDir():
		return &openDir{about: about, unread: node.Names()}, nil
	case node.IsRegular():
		return openFile{node.Reader(), about}, nil
	default:
		return openFile{io.NewSectionReader(strings.NewReader(""), 0, 0), about}, nil
	}
}

// Lstat implements fs.ReadLinkFS.
func (t *Tree) Lstat(name string) (fs.FileInfo, error) {
	node, err := t.findLink("lstat", name)
	if err != nil {
		return nil, err
	}
	return info{name: path.Base(name), node: node}, nil
}

// ReadLink implements fs.ReadLinkFS.
func (t *Tree) ReadLink(name string) (string, error) {
	node, err := t.findLink("readlink", name)
	if err != nil {
		return "", err
	}
	if !node.IsSymlink() {
		return "", &fs.PathError{Op: "readlink", Path: name, Err: fs.ErrInvalid}
	}
	return node.Target, nil
}

func (t *Tree) findLink(op, name string) (*Node, error) {
	if !fs.ValidPath(name) {
		return nil, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	if name == "." {
		return t.Root, nil
	}
	if node := t.child(name); node != nil {
		return node, nil
	}
	return nil, &fs.PathError{Op: op, Path: name, Err: fs.ErrNotExist}
}

// child is like Find, but does not follow a link at the end of name.
func (t *Tree) child(name string) *Node {
	dir, base := path.Split(name)
	if parent := t.Find(dir); parent.IsDir() {
		return parent.Children[base]
	}
	return nil
}

type info struct {
	name string
	node *Node
}

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.node.Size() }
func (i info) Mode() fs.FileMode  { return i.node.Mode }
func (i info) ModTime() time.Time { return i.node.ModTime }
func (i info) IsDir() bool        { return i.node.IsDir() }
func (i info) Sys() any           { return i.node }

type openFile struct {
	*io.SectionReader
	about info
}

func (f openFile) Stat() (fs.FileInfo, error) { return f.about, nil }
func (f openFile) Close() error               { return nil }

type openDir struct {
	about  info
	unread []string
}

func (d *openDir) Stat() (fs.FileInfo, error) { return d.about, nil }
func (d *openDir) Close() error               { return nil }

func (d *openDir) Read([]byte) (int, error) {
	return 0, &fs.PathError{Op: "read", Path: d.about.name, Err: syscall.EISDIR}
}

func (d *openDir) ReadDir(limit int) ([]fs.DirEntry, error) {
	if limit > 0 && len(d.unread) == 0 {
		return nil, io.EOF
	}
	if limit <= 0 || limit > len(d.unread) {
		limit = len(d.unread)
	}
	entries := make([]fs.DirEntry, limit)
	for i, name := range d.unread[:limit] {
		entries[i] = fs.FileInfoToDirEntry(info{name: name, node: d.about.node.Children[name]})
	}
	d.unread = d.unread[limit:]
	return entries, nil
}
