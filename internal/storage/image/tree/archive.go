package tree

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"

	"cubby/internal/util/headroom"
)

// entry is one member of an archive. A hard link has a link and no node; a
// device has neither, since an image keeps none.
type entry struct {
	name   string
	node   *Node
	link   string
	opaque bool // an overlay's folder that hides what lies below it
}

// contentFunc says where the bytes of the archive's current member can be read later.
type contentFunc func(*tar.Header) (*io.SectionReader, error)

// spoolTo copies each member's bytes to the end of spool.
func spoolTo(spool *os.File, archive io.Reader) contentFunc {
	buffer, guarded := make([]byte, 256<<10), headroom.Guard(spool)
	return func(header *tar.Header) (*io.SectionReader, error) {
		start, err := spool.Seek(0, io.SeekEnd)
		if err := errors.Join(err, guarded.Expect(header.Size)); err != nil {
			return nil, err
		}
		_, err = io.CopyBuffer(io.NewOffsetWriter(guarded, start), archive, buffer)
		return io.NewSectionReader(spool, start, header.Size), err
	}
}

// inPlace leaves each member's bytes where they are in the archive's file.
func inPlace(file *io.SectionReader) contentFunc {
	return func(header *tar.Header) (*io.SectionReader, error) {
		sparse := header.Typeflag == tar.TypeGNUSparse
		for key := range header.PAXRecords {
			sparse = sparse || strings.HasPrefix(key, "GNU.sparse.")
		}
		if sparse {
			return nil, errors.New("it is stored as a sparse file; make the archive without --sparse")
		}
		start, err := file.Seek(0, io.SeekCurrent)
		return io.NewSectionReader(file, start, header.Size), err
	}
}

// members is a tar.Reader or a stream.
type members interface{ Next() (*tar.Header, error) }

// eachMember reads a whole archive, and charges each member before it is visited.
func (t *Tree) eachMember(ctx context.Context, archive members, visit func(*tar.Header) error) error {
	for ctx.Err() == nil {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		// No name is insecure here: clean keeps each inside the tree.
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return fmt.Errorf("read the archive: %w", err)
		}
		cost := usage{entries: 1, bytes: max(header.Size, 0), nameBytes: int64(len(header.Name) + len(header.Linkname))}
		if err := t.charge(cost); err != nil {
			return err
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if err := visit(header); err != nil {
			return fmt.Errorf("read %.200q in the archive: %w", header.Name, err)
		}
	}
	return ctx.Err()
}

func (t *Tree) readEntries(ctx context.Context, archive members, content contentFunc) (entries []entry, err error) {
	err = t.eachMember(ctx, archive, func(header *tar.Header) error {
		member, err := newEntry(header, content)
		entries = append(entries, member)
		return err
	})
	return entries, err
}

func newEntry(header *tar.Header, content contentFunc) (entry, error) {
	if len(header.Name) > maxPath || len(header.Linkname) > maxPath {
		return entry{}, fmt.Errorf("%w: a path longer than %d bytes", ErrLimit, maxPath)
	}
	if min(header.Uid, header.Gid) < 0 || int64(max(header.Uid, header.Gid)) > math.MaxUint32 {
		return entry{}, fmt.Errorf("its owner %d:%d is out of range", header.Uid, header.Gid)
	}
	node := &Node{
		Mode:    header.FileInfo().Mode() &^ fs.ModeType,
		UID:     uint32(header.Uid),
		GID:     uint32(header.Gid),
		ModTime: header.ModTime,
	}
	// The clones let go of the extended header, up to 1 MiB, that the strings are cut from.
	member := entry{name: strings.Clone(clean(header.Name)), node: node}
	var err error
	switch header.Typeflag {
	case tar.TypeDir:
		node.Mode |= fs.ModeDir
		node.Children = map[string]*Node{}
		member.opaque = header.PAXRecords[opaqueRecord] == "y"
	case tar.TypeReg, tar.TypeGNUSparse:
		node.Content, err = content(header)
	case tar.TypeSymlink:
		node.Mode = fs.ModeSymlink | fs.ModePerm
		if node.Target = strings.Clone(header.Linkname); node.Target == "" {
			err = errors.New("a symbolic link has no target")
		}
	case tar.TypeFifo:
		node.Mode |= fs.ModeNamedPipe
	case tar.TypeLink:
		member.node, member.link = nil, strings.Clone(clean(header.Linkname))
	case tar.TypeChar, tar.TypeBlock:
		member.node = nil
	default:
		err = fmt.Errorf("its type %q is unknown", header.Typeflag)
	}
	return member, err
}
