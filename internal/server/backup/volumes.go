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

	"cubby/internal/storage/volume/disk"
)

// stretch is a part of a sparse file that is no hole.
type stretch struct{ offset, length int64 }

// addVolume copies the image aside first, so that its writers wait for the host's disk and not for the backup's reader.
func (s *Source) addVolume(archive *tar.Writer, work, id string) error {
	aside, err := os.CreateTemp(work, "")
	if err != nil {
		return err
	}
	defer os.Remove(aside.Name())
	defer aside.Close()
	var name string
	var length int64
	var stretches []stretch
	err = s.Volumes.ReadStill(id, func(image *os.File) (err error) {
		name = path.Join(s.VolumeFolder(id), filepath.Base(image.Name()))
		length, stretches, err = copyData(aside, image)
		return err
	})
	if err != nil {
		return fmt.Errorf("volume %s: %w", id, err)
	}
	err = errors.Join(
		archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: disk.Disk(s.VolumeFolder(id)).Root(), Mode: 0o700}),
		archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, PAXRecords: map[string]string{lengthRecord: strconv.FormatInt(length, 10)}}),
	)
	var at int64
	for i := 0; err == nil && i < len(stretches); at, i = at+stretches[i].length, i+1 {
		if err = archive.WriteHeader(&tar.Header{Name: fmt.Sprintf("%s@%d", name, stretches[i].offset), Mode: 0o600, Size: stretches[i].length}); err == nil {
			_, err = io.Copy(archive, io.NewSectionReader(aside, at, stretches[i].length))
		}
	}
	return err
}

// copyData writes a sparse file's stretches one after another.
func copyData(to, from *os.File) (length int64, stretches []stretch, err error) {
	if length, err = from.Seek(0, io.SeekEnd); err != nil {
		return 0, nil, err
	}
	// Room that is reserved and unwritten counts as data once reading ahead has cached it.
	_ = unix.Fadvise(int(from.Fd()), 0, 0, unix.FADV_RANDOM)
	for end := int64(0); ; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return length, stretches, nil
		}
		if err == nil {
			end, err = from.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = io.Copy(to, io.NewSectionReader(from, start, end-start))
		}
		if err != nil {
			return 0, nil, err
		}
		stretches = append(stretches, stretch{start, end - start})
	}
}
