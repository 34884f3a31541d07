package tree

import (
	"io"
	"io/fs"
	"path"
	"syscall"
	"time"
)

// Open opens a file for fs.ReadFile. Folders are read through Find.
func (t *Tree) Open(name string) (fs.File, error) {
	node, _, err := t.resolve(name, false)
	switch {
	case !fs.ValidPath(name):
		err = fs.ErrInvalid
	case node.IsDir():
		err = syscall.EISDIR
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return openFile{node.Reader(), info{path.Base(name), node}}, nil
}

// Lstat describes a name without following a link at its end. The result's Sys method returns the *Node.
func (t *Tree) Lstat(name string) (fs.FileInfo, error) {
	node := t.child(name)
	switch {
	case !fs.ValidPath(name):
		return nil, &fs.PathError{Op: "lstat", Path: name, Err: fs.ErrInvalid}
	case name == ".":
		node = t.Root
	case node == nil:
		return nil, &fs.PathError{Op: "lstat", Path: name, Err: fs.ErrNotExist}
	}
	return info{path.Base(name), node}, nil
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
