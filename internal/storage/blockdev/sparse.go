package blockdev

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Extent is a range of a file, in bytes.
type Extent struct{ Offset, Length int64 }

// Pack writes the parts of a file that hold data. A packed file is a sparse one without its holes, so that it can be
// measured, archived and uploaded like any other: a series of extents, each followed by its bytes.
func Pack(packed io.Writer, file *os.File) error {
	// List all extents first. Reading triggers readahead, and preallocated space counts as data once it is cached.
	extents, err := Extents(file)
	if err != nil {
		return err
	}
	for _, next := range extents {
		err = binary.Write(packed, binary.LittleEndian, next)
		if err == nil {
			_, err = file.Seek(next.Offset, io.SeekStart)
		}
		if err == nil {
			_, err = io.CopyN(packed, file, next.Length)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Extents lists the parts of a file that are not holes.
func Extents(file *os.File) (extents []Extent, _ error) {
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return extents, nil
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err != nil {
			return nil, err
		}
		extents = append(extents, Extent{start, end - start})
	}
}

// Unpack makes a sparse file of that size from what Pack wrote.
func Unpack(path string, size int64, packed io.Reader) (err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for err = file.Truncate(size); err == nil; {
		var next Extent
		if err = binary.Read(packed, binary.LittleEndian, &next); errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && (next.Offset < 0 || next.Length < 0 || next.Length > size-next.Offset) {
			err = errors.New("a part lies outside the disk")
		}
		if err == nil {
			_, err = file.Seek(next.Offset, io.SeekStart)
		}
		if err == nil {
			_, err = io.CopyN(file, packed, next.Length)
		}
	}
	return fmt.Errorf("unpacking a disk: %w", err)
}
