package erofs

import (
	"bufio"
	"context"
	"fmt"
	"io"

	disk "gvisor.dev/gvisor/pkg/erofs"
	"gvisor.dev/gvisor/pkg/marshal"

	"cubby/internal/storage/image/tree"
)

// maxSize leaves space for padding beside the largest tree's content.
const maxSize = 2 * tree.MaxBytes

// Write writes files to w as an image. Equal trees give equal bytes.
func Write(ctx context.Context, w io.Writer, files *tree.Tree) error {
	l := plan(files.Root)
	buffered := newEncoder(ctx, w, 0)
	buffered.padTo(disk.SuperBlockOffset)
	buffered.put(superBlock(l, 0, l.size))
	return buffered.putAll(l.inodes, l.inodes, 0, l.size)
}

// putAll writes inodes, whose offsets count from start, then the data blocks of some, up to end.
func (e *encoder) putAll(inodes, withData []*inode, start, end int64) error {
	if end > maxSize {
		return fmt.Errorf("%w: more than %d GiB on disk", tree.ErrLimit, maxSize>>30)
	}
	for i, in := range inodes {
		e.padTo(start + in.offset)
		e.putInode(in, uint32(i+1))
		if in.inline {
			if err := e.putData(in); err != nil {
				return err
			}
		}
	}
	for _, in := range withData {
		if in.dataOffset != 0 {
			e.padTo(in.dataOffset)
			if err := e.putData(in); err != nil {
				return err
			}
		}
	}
	e.padTo(end)
	return e.Flush()
}

// output counts what is written, and fails once its context has ended.
type output struct {
	ctx     context.Context
	w       io.Writer
	written int64
}

func (o *output) Write(p []byte) (int, error) {
	if err := o.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := o.w.Write(p)
	o.written += int64(n)
	return n, err
}

// encoder leaves most errors to Flush: a bufio.Writer remembers its first.
type encoder struct {
	*bufio.Writer
	out *output
}

// newEncoder writes the part of an image from the offset start on.
func newEncoder(ctx context.Context, w io.Writer, start int64) *encoder {
	out := &output{ctx: ctx, w: w, written: start}
	return &encoder{Writer: bufio.NewWriterSize(out, 1<<20), out: out}
}

var zeros [blockSize]byte

func (e *encoder) position() int64 { return e.out.written + int64(e.Buffered()) }

func (e *encoder) put(p []byte) { _, _ = e.Write(p) }

// padTo skips to offset, which is at most a block ahead unless a write has failed.
func (e *encoder) padTo(offset int64) { e.put(zeros[:min(offset-e.position(), blockSize)]) }

func (e *encoder) putInode(in *inode, serial uint32) {
	dataLayout := uint16(disk.InodeDataLayoutFlatPlain)
	if in.inline {
		dataLayout = disk.InodeDataLayoutFlatInline
	}
	// Only the extended form has a time of its own, which make and Python rely on.
	e.put(marshal.Marshal(&disk.InodeExtended{
		Format:       disk.InodeLayoutExtended<<disk.InodeLayoutBit | dataLayout<<disk.InodeDataLayoutBit,
		Mode:         encodeMode(in.node.Mode),
		Size:         uint64(in.size),
		RawBlockAddr: uint32(in.dataOffset / blockSize),
		Ino:          serial,
		UID:          in.node.UID,
		GID:          in.node.GID,
		Mtime:        uint64(max(in.node.ModTime.Unix(), 0)),
		MtimeNsec:    uint32(in.node.ModTime.Nanosecond()),
		Nlink:        in.links,
	}))
}

func (e *encoder) putData(in *inode) error {
	switch {
	case in.node.IsRegular():
		if _, err := io.CopyN(e.Writer, in.node.Reader(), in.size); err != nil {
			return fmt.Errorf("copy a file into the image: %w", err)
		}
	case in.node.IsDir():
		start := e.position()
		for i, block := range in.blocks {
			e.padTo(start + int64(i)*blockSize)
			e.putDirents(block)
		}
	default:
		e.put([]byte(in.node.Target))
	}
	return nil
}

// putDirents writes one block of a folder: its records, then their names.
func (e *encoder) putDirents(block []dirent) {
	nameOffset := len(block) * disk.DirentSize
	for _, entry := range block {
		e.put(marshal.Marshal(&disk.Dirent{
			NidLow:   uint32(entry.inode.nid()),
			NidHigh:  uint32(entry.inode.nid() >> 32),
			NameOff:  uint16(nameOffset),
			FileType: fileTypes[entry.inode.node.Mode.Type()].dirent,
		}))
		nameOffset += len(entry.name)
	}
	for _, entry := range block {
		e.put([]byte(entry.name))
	}
}
