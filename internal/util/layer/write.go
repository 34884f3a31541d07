package layer

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// attributeBytes is Linux's limit on a list of xattr names, and on one value.
const attributeBytes = 64 << 10

const (
	// headerBytes is the size of an entry in the archive, besides its names and attributes.
	headerBytes = 3 * 512
	// maxLinkedNameBytes bounds the memory for the paths of hard-linked files. A million ordinary paths fit.
	maxLinkedNameBytes = 256 << 20
)

// Write archives the upper directory of a Linux overlay that has neither redirects nor metacopy. Nothing may change
// the directory meanwhile. Write follows no symlink, since the directory may be a hostile sandbox's.
func Write(ctx context.Context, output io.Writer, upper *os.File, maxBytes int64) error {
	buffered := bufio.NewWriterSize(output, bufferSize)
	w := writer{
		archive: tar.NewWriter(buffered), contentBudget: maxBytes, headerBudget: max(maxBytes/2, bufferSize),
		firstNames: map[uint64]string{}, buffer: make([]byte, bufferSize),
	}
	if err := w.add(ctx, upper, ".", "/"); err != nil {
		return err
	}
	if err := w.archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

var nodeTypes = map[uint32]byte{unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock}

type writer struct {
	archive *tar.Writer
	// The bytes left for file contents and for headers. Headers have their own budget, since on disk a link takes
	// almost no space.
	contentBudget, headerBudget int64
	linkedNameBytes             int
	// firstNames maps each hard-linked inode to the path that was archived first.
	firstNames map[uint64]string
	buffer     []byte
}

// add archives the entry called name in parent. full is its path inside the sandbox.
func (w *writer) add(ctx context.Context, parent *os.File, name, full string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if len(full) >= unix.PathMax {
		return fmt.Errorf("the path %.200q… is too long to be restored: remove it first", full)
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(int(parent.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return &fs.PathError{Op: "stat", Path: full, Err: err}
	}
	header := &tar.Header{
		Format: tar.FormatPAX, Name: "." + full, Mode: int64(stat.Mode & 0o7777),
		Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: time.Unix(stat.Mtim.Unix()),
	}
	kind := stat.Mode & unix.S_IFMT
	first, isLink := w.firstNames[stat.Ino]
	switch {
	case kind == unix.S_IFSOCK:
		return nil
	case kind == unix.S_IFCHR && stat.Rdev == 0:
		return w.writeHeader(&tar.Header{Format: tar.FormatPAX, Name: header.Name, Typeflag: tar.TypeChar})
	case isLink:
		header.Typeflag, header.Linkname = tar.TypeLink, first
		return w.writeHeader(header)
	case kind != unix.S_IFDIR && stat.Nlink > 1:
		w.linkedNameBytes += len(header.Name)
		if w.linkedNameBytes > maxLinkedNameBytes {
			return fmt.Errorf("the paths of files with several names, such as %.200q, take more than %d MB: remove some first",
				full, maxLinkedNameBytes>>20)
		}
		w.firstNames[stat.Ino] = header.Name
	}
	switch kind {
	case unix.S_IFREG, unix.S_IFDIR:
		return w.addOpened(ctx, parent, name, full, header, &stat)
	case unix.S_IFLNK:
		length, err := unix.Readlinkat(int(parent.Fd()), name, w.buffer)
		if err != nil {
			return &fs.PathError{Op: "readlink", Path: full, Err: err}
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(w.buffer[:length])
	default:
		header.Typeflag = nodeTypes[kind]
		header.Devmajor, header.Devminor = int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
	}
	return w.writeHeader(header)
}

func (w *writer) writeHeader(header *tar.Header) error {
	size := headerBytes + len(header.Name) + len(header.Linkname)
	for name, value := range header.PAXRecords {
		size += len(name) + len(value)
	}
	w.headerBudget -= int64(size)
	if w.headerBudget < 0 {
		return fmt.Errorf("names and links such as %.200q would take more room than half the sandbox's disk: remove some first",
			header.Name[1:])
	}
	return w.archive.WriteHeader(header)
}

func (w *writer) addOpened(ctx context.Context, parent *os.File, name, full string, header *tar.Header, stat *unix.Stat_t) error {
	fd, err := unix.Openat(int(parent.Fd()), name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOATIME|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: full, Err: err}
	}
	file := os.NewFile(uintptr(fd), full)
	defer file.Close()
	if header.PAXRecords, err = w.attributes(fd); err != nil {
		return &fs.PathError{Op: "read the attributes of", Path: full, Err: err}
	}
	header.Typeflag = tar.TypeDir
	if stat.Mode&unix.S_IFMT == unix.S_IFREG {
		header.Typeflag, header.Size = tar.TypeReg, stat.Size
	}
	w.contentBudget -= header.Size
	if w.contentBudget < 0 {
		return fmt.Errorf("sparse files such as %q are far larger than the sandbox's disk: remove them first", full)
	}
	if err := w.writeHeader(header); err != nil {
		return fmt.Errorf("%.500q: %w", full, err)
	}
	if header.Typeflag == tar.TypeReg {
		_, err = io.CopyBuffer(w.archive, io.LimitReader(file, header.Size), w.buffer)
		return err
	}
	names, err := file.Readdirnames(0)
	slices.Sort(names)
	for _, child := range names {
		if err == nil && !isMounted(path.Join(full, child)) {
			err = w.add(ctx, file, child, path.Join(full, child))
		}
	}
	return err
}

func (w *writer) attributes(fd int) (map[string]string, error) {
	length, err := unix.Flistxattr(fd, w.buffer[:attributeBytes])
	if err != nil || length == 0 {
		return nil, err
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(w.buffer[:length-1]), "\x00") {
		// The overlay's other attributes are specific to this mount.
		if strings.HasPrefix(name, overlayAttribute) && name != overlayAttribute+"opaque" || name == "security.selinux" {
			continue
		}
		if length, err = unix.Fgetxattr(fd, name, w.buffer[:attributeBytes]); err != nil {
			return nil, err
		}
		record := attributeRecord + name
		if strings.Contains(name, "=") {
			record = escapedRecord + url.QueryEscape(name)
		}
		records[record] = string(w.buffer[:length])
		if strings.HasPrefix(name, aclAttribute) {
			records[record] = base64.RawStdEncoding.EncodeToString(w.buffer[:length])
		}
	}
	return records, nil
}
