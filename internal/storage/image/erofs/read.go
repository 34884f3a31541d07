package erofs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
	disk "gvisor.dev/gvisor/pkg/erofs"

	"cubby/internal/storage/image/tree"
)

// Read returns the tree of an image that Write made, using the reader with
// which gVisor mounts it. The file must stay open while the tree is in use.
func Read(file *os.File) (*tree.Tree, error) {
	// gVisor's reader closes the file that it is given.
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("read the image %s: %w", file.Name(), err)
	}
	duplicate := os.NewFile(uintptr(fd), file.Name())
	mapped, err := disk.OpenImage(duplicate)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("read the image %s: %w", file.Name(), err), duplicate.Close())
	}
	defer mapped.Close()

	r := reader{file: file, mapped: mapped, seen: map[uint64]*tree.Node{}}
	root, err := r.node(mapped.RootNid())
	if err != nil {
		return nil, fmt.Errorf("the image %s is damaged: %w", file.Name(), err)
	}
	return tree.New(root), nil
}

type reader struct {
	file   *os.File
	mapped *disk.Image
	seen   map[uint64]*tree.Node
}

func (r reader) node(nid uint64) (*tree.Node, error) {
	if node := r.seen[nid]; node.IsDir() {
		return nil, errors.New("a directory has two names")
	} else if node != nil {
		return node, nil
	}
	in, err := r.mapped.Inode(nid)
	if err != nil {
		return nil, err
	}
	node := &tree.Node{
		Mode:    decodeMode(in.Mode()),
		UID:     in.UID(),
		GID:     in.GID(),
		ModTime: time.Unix(int64(in.Mtime()), int64(in.MtimeNsec())),
	}
	r.seen[nid] = node
	switch {
	case node.IsDir():
		node.Children = map[string]*tree.Node{}
		err = in.IterDirents(func(name string, _ uint8, child uint64) (err error) {
			if name != "." && name != ".." {
				node.Children[name], err = r.node(child)
			}
			return err
		})
	case node.IsSymlink():
		node.Target, err = in.Readlink()
	case node.IsRegular():
		var offset uint64
		offset, err = in.DataOffset()
		node.Content = io.NewSectionReader(r.file, int64(offset), int64(in.Size()))
	}
	return node, err
}
