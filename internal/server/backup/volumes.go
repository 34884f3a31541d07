package backup

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"cubby/internal/server/datadir"
	"cubby/internal/storage/blockdev"
	"cubby/internal/storage/volume/disk"
)

// addVolume copies the image to a temporary file first, so that the volume's writers wait only for the host's disk, and
// not for the backup's reader.
func (s *Source) addVolume(archive *tar.Writer, work, id string) error {
	temp, err := os.CreateTemp(work, "")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	defer temp.Close()
	folder := path.Join(datadir.Volumes, id)
	var name string
	var length int64
	var extents []blockdev.Extent
	err = s.Volumes.ReadFrozen(id, func(image *os.File) (err error) {
		name = path.Join(folder, filepath.Base(image.Name()))
		length, extents, err = copyData(temp, image)
		return err
	})
	if err != nil {
		return fmt.Errorf("volume %s: %w", id, err)
	}
	err = errors.Join(
		archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: disk.Disk(folder).Root(), Mode: 0o700}),
		archive.WriteHeader(&tar.Header{
			Name: name, Mode: 0o600, PAXRecords: map[string]string{lengthRecord: strconv.FormatInt(length, 10)},
		}),
	)
	if err != nil {
		return err
	}
	var at int64
	for _, each := range extents {
		header := tar.Header{Name: fmt.Sprintf("%s@%d", name, each.Offset), Mode: 0o600, Size: each.Length}
		if err := addEntry(archive, header, io.NewSectionReader(temp, at, each.Length)); err != nil {
			return err
		}
		at += each.Length
	}
	return nil
}

// copyData writes a sparse file's extents one after another.
func copyData(to, from *os.File) (length int64, extents []blockdev.Extent, err error) {
	if length, err = from.Seek(0, io.SeekEnd); err != nil {
		return 0, nil, err
	}
	// Space that is allocated but unwritten counts as data once readahead has cached it.
	_ = unix.Fadvise(int(from.Fd()), 0, 0, unix.FADV_RANDOM)
	if extents, err = blockdev.Extents(from); err != nil {
		return 0, nil, err
	}
	for _, each := range extents {
		if _, err := io.Copy(to, io.NewSectionReader(from, each.Offset, each.Length)); err != nil {
			return 0, nil, err
		}
	}
	return length, extents, nil
}
