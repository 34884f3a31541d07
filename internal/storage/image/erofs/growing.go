package erofs

import (
	"context"
	"io"

	disk "gvisor.dev/gvisor/pkg/erofs"
	"gvisor.dev/gvisor/pkg/marshal"

	"cubby/internal/storage/image/tree"
)

// Growing is an image that follows a changing tree. Each update appends the
// inodes, the folders and the content that is new, so that it costs far less
// than Write. What was removed stays in the file, unseen.
type Growing struct {
	file   io.WriterAt
	end    int64
	placed map[*io.SectionReader]int64
}

// NewGrowing starts an image in an empty file.
func NewGrowing(file io.WriterAt) *Growing {
	return &Growing{file: file, placed: map[*io.SectionReader]int64{}}
}

// Update makes the image show files. The image must not be mounted meanwhile, and must be discarded after an error.
func (g *Growing) Update(ctx context.Context, files *tree.Tree) error {
	l, start := plan(files.Root), g.end
	last := l.inodes[len(l.inodes)-1]
	// An inode never crosses the end of its block.
	g.end = start + roundUp(last.offset+1, blockSize)
	var fresh []*inode
	for _, in := range l.inodes {
		if in.dataOffset == 0 {
			continue
		}
		if in.dataOffset = g.placed[in.node.Content]; in.dataOffset == 0 {
			in.dataOffset, fresh = g.end, append(fresh, in)
			g.end += roundUp(in.size, blockSize)
			if in.node.IsRegular() {
				g.placed[in.node.Content] = in.dataOffset
			}
		}
	}
	buffered := newEncoder(ctx, io.NewOffsetWriter(g.file, start), start)
	if err := buffered.putAll(l.inodes, fresh, start, g.end); err != nil {
		return err
	}
	_, err := g.file.WriteAt(superBlock(l, start, g.end), disk.SuperBlockOffset)
	return err
}

// superBlock describes an image of that size, whose inodes' offsets count from start.
func superBlock(l *layout, start, size int64) []byte {
	return marshal.Marshal(&disk.SuperBlock{
		Magic:         disk.SuperBlockMagicV1,
		BlockSizeBits: blockBits,
		RootNid:       uint16(l.inodes[0].nid()),
		Inodes:        uint64(len(l.inodes)),
		Blocks:        uint32(size / blockSize),
		MetaBlockAddr: uint32(start / blockSize),
	})
}
