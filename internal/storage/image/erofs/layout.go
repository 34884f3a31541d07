package erofs

import (
	"slices"
	"strings"

	disk "gvisor.dev/gvisor/pkg/erofs"

	"cubby/internal/storage/image/tree"
)

// layout says where everything goes: the superblock in the first block, then
// all the inodes, then their data in the same order.
type layout struct {
	inodes []*inode
	byNode map[*tree.Node]*inode
	size   int64
}

type inode struct {
	node   *tree.Node
	links  uint32
	size   int64
	blocks [][]dirent // of a folder

	offset     int64
	inline     bool // the data follows the inode, and takes no block
	dataOffset int64
}

type dirent struct {
	name  string
	inode *inode
}

// nid is the number by which folders refer to the inode.
func (i *inode) nid() uint64 { return uint64(i.offset / slotSize) }

func plan(root *tree.Node) *layout {
	l := &layout{byNode: map[*tree.Node]*inode{}}
	top := l.inodeOf(root)
	l.addFolder(top, top)

	// The root comes first because the superblock has only 16 bits for its number.
	end := int64(blockSize)
	for _, in := range l.inodes {
		length := int64(disk.InodeExtendedSize)
		// A regular file is never inline: it could not be mapped into memory.
		in.inline = !in.node.IsRegular() && in.size > 0 && length+in.size <= blockSize
		if in.inline {
			length += in.size
		}
		if end%blockSize+length > blockSize {
			end = roundUp(end, blockSize)
		}
		in.offset = end
		end = roundUp(end+length, slotSize)
	}
	end = roundUp(end, blockSize)
	for _, in := range l.inodes {
		if !in.inline && in.size > 0 {
			in.dataOffset = end
			end += roundUp(in.size, blockSize)
		}
	}
	l.size = end
	return l
}

func (l *layout) inodeOf(node *tree.Node) *inode {
	in := l.byNode[node]
	if in == nil {
		in = &inode{node: node, size: node.Size()}
		l.byNode[node] = in
		l.inodes = append(l.inodes, in)
	}
	return in
}

func (l *layout) addFolder(dir, parent *inode) {
	names := dir.node.Names()
	entries := []dirent{{".", dir}, {"..", parent}}
	for _, name := range names {
		entries = append(entries, dirent{name, l.inodeOf(dir.node.Children[name])})
	}
	// Readers search by bisection, and some names sort before the dots.
	slices.SortFunc(entries, func(a, b dirent) int { return strings.Compare(a.name, b.name) })

	first, used := 0, 0
	for i, entry := range entries {
		entry.inode.links++
		length := disk.DirentSize + len(entry.name)
		if used+length > blockSize {
			dir.blocks = append(dir.blocks, entries[first:i])
			first, used = i, 0
		}
		used += length
	}
	dir.size = int64(len(dir.blocks))*blockSize + int64(used)
	dir.blocks = append(dir.blocks, entries[first:])

	for _, name := range names {
		if child := dir.node.Children[name]; child.IsDir() {
			l.addFolder(l.byNode[child], dir)
		}
	}
}
