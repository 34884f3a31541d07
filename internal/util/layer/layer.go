// Package layer writes an overlay's upper layer to a tar archive, in the format that gVisor uses, and applies such an
// archive to a live file system.
package layer

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cubby/internal/proto/agentapi"
)

const (
	attributeRecord = "SCHILY.xattr."
	// escapedRecord is for an xattr name with "=", which a PAX record's key cannot hold.
	escapedRecord    = "CUBBY.xattr."
	overlayAttribute = "trusted.overlay."
	aclAttribute     = "system.posix_acl_"
	bufferSize       = 1 << 20
	holeSize         = 64 << 10
)

// mounted holds the mount points, which are excluded from a layer.
var mounted = []string{agentapi.Dir, "/proc", "/sys", "/dev"}

var zeros [holeSize]byte

// Apply unpacks an archive onto root, where each entry replaces any file of the same name. The archive must list a
// directory before its contents. It comes from the sandbox that it is unpacked in, so it needs no more trust than
// that sandbox has.
func Apply(root string, archive io.Reader) error {
	// Other kernels reject these calls, and have no such limit.
	_ = unix.Prctl(agentapi.RestoringFilesOption, 1, 0, 0, 0)
	defer func() { _ = unix.Prctl(agentapi.RestoringFilesOption, 0, 0, 0, 0) }()
	entries := tar.NewReader(bufio.NewReaderSize(archive, bufferSize))
	buffer := make([]byte, bufferSize)
	var dirs []*tar.Header
	whiteouts := whiteoutSet{}
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("read the layer: %w", err)
		}
		header.Name = filepath.Join("/", header.Name)
		removed := whiteouts.note(header)
		switch {
		case isMounted(header.Name):
		case header.Typeflag == tar.TypeDir:
			dirs = append(dirs, header)
			err = applyDir(root, header)
		case header.Name == "/":
			err = errors.New("the root must be a directory")
		case removed:
			err = os.RemoveAll(filepath.Join(root, header.Name))
		default:
			err = applyFile(root, header, entries, buffer)
		}
		if err != nil {
			return fmt.Errorf("restore %s: %w", header.Name, err)
		}
	}
	// Last, since filling a directory changes its mtime, and its children would inherit its attributes.
	for _, header := range slices.Backward(dirs) {
		if err := setAttributes(filepath.Join(root, header.Name), header); err != nil {
			return fmt.Errorf("restore %s: %w", header.Name, err)
		}
	}
	return nil
}

// whiteoutSet holds the names of the entries that are the device 0:0.
type whiteoutSet map[string]bool

// note records a whiteout, and reports whether the entry is a whiteout. gVisor writes the first whiteout as a device,
// and the rest as hard links to it.
func (w whiteoutSet) note(header *tar.Header) bool {
	if header.Typeflag == tar.TypeChar && header.Devmajor == 0 && header.Devminor == 0 {
		w[header.Name] = true
		return true
	}
	return header.Typeflag == tar.TypeLink && w[filepath.Join("/", header.Linkname)]
}

func isMounted(name string) bool {
	return slices.ContainsFunc(mounted, func(dir string) bool { return name == dir || strings.HasPrefix(name, dir+"/") })
}

func applyDir(root string, header *tar.Header) error {
	path := filepath.Join(root, header.Name)
	if info, err := os.Lstat(path); err != nil || !info.IsDir() {
		return replace(path, func() error { return os.Mkdir(path, 0o700) })
	}
	if header.PAXRecords[attributeRecord+overlayAttribute+"opaque"] != "y" {
		return nil
	}
	children, err := os.ReadDir(path)
	for _, child := range children {
		if !isMounted(filepath.Join(header.Name, child.Name())) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(path, child.Name())))
		}
	}
	return err
}

func applyFile(root string, header *tar.Header, content io.Reader, buffer []byte) error {
	path := filepath.Join(root, header.Name)
	device := unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor))
	node := func(kind uint32) error {
		return replace(path, func() error { return unix.Mknod(path, kind|0o600, int(device)) })
	}
	var err error
	switch header.Typeflag {
	case tar.TypeLink:
		return replace(path, func() error { return os.Link(filepath.Join(root, filepath.Join("/", header.Linkname)), path) })
	case tar.TypeReg:
		err = replace(path, func() error { return writeFile(path, content, header.Size, buffer) })
	case tar.TypeSymlink:
		err = replace(path, func() error { return os.Symlink(header.Linkname, path) })
	case tar.TypeFifo:
		err = node(unix.S_IFIFO)
	case tar.TypeBlock:
		err = node(unix.S_IFBLK)
	case tar.TypeChar:
		err = node(unix.S_IFCHR)
	default:
		err = fmt.Errorf("a layer holds no entries of type %q", header.Typeflag)
	}
	if errors.Is(err, unix.EPERM) && (header.Typeflag == tar.TypeBlock || header.Typeflag == tar.TypeChar) {
		// A container can neither create nor use a device, which must not fail the restore of its other files.
		return nil
	}
	if err != nil {
		return err
	}
	return setAttributes(path, header)
}

// replace removes the path only if create finds it taken; most files of a layer are new.
func replace(path string, create func() error) error {
	if err := create(); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	return create()
}

// writeFile leaves holes for runs of zeros: the archive stores a sparse file in full, which might not fit on the disk
// that it came from.
func writeFile(path string, content io.Reader, size int64, buffer []byte) (err error) {
	// os.OpenFile would make four more system calls, to find that a file cannot be polled.
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	file := os.NewFile(uintptr(fd), path)
	defer func() { err = errors.Join(err, file.Close()) }()
	var offset, writtenTo int64
	for offset < size {
		block := buffer[:min(size-offset, bufferSize)]
		if _, err := io.ReadFull(content, block); err != nil {
			return err
		}
		for piece := range slices.Chunk(block, holeSize) {
			if !bytes.Equal(piece, zeros[:len(piece)]) {
				if _, err := file.WriteAt(piece, offset); err != nil {
					return err
				}
				writtenTo = offset + int64(len(piece))
			}
			offset += int64(len(piece))
		}
	}
	if writtenTo == size {
		return nil
	}
	return file.Truncate(size)
}

// setAttributes sets the owner first, because that clears setuid bits and capabilities.
func setAttributes(path string, header *tar.Header) error {
	if err := os.Lchown(path, header.Uid, header.Gid); err != nil {
		return err
	}
	if header.Typeflag != tar.TypeSymlink {
		if err := unix.Chmod(path, uint32(header.Mode&0o7777)); err != nil {
			return fmt.Errorf("set the mode: %w", err)
		}
	}
	for record, text := range header.PAXRecords {
		name, isAttribute := strings.CutPrefix(record, attributeRecord)
		if escaped, ok := strings.CutPrefix(record, escapedRecord); ok {
			unescaped, err := url.QueryUnescape(escaped)
			name, isAttribute = unescaped, err == nil
		}
		if !isAttribute || strings.HasPrefix(name, overlayAttribute) {
			continue
		}
		value := []byte(text)
		var err error
		if strings.HasPrefix(name, aclAttribute) {
			// gVisor writes these two in base64.
			value, err = base64.RawStdEncoding.DecodeString(text)
		}
		if err == nil {
			err = unix.Lsetxattr(path, name, value, 0)
		}
		if err != nil {
			return fmt.Errorf("set the attribute %s: %w", name, err)
		}
	}
	modified := unix.Timespec{Sec: header.ModTime.Unix(), Nsec: int64(header.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}
