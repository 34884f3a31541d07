package files

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/watch"
	"cubby/internal/util/keylock"
)

const (
	// transferSize is large because system calls are expensive under gVisor.
	transferSize = 1 << 20
	// maxLinks is Linux's own limit on a chain of symlinks.
	maxLinks = 40
	// newFileFlags fail on any name that is taken, even by a dangling symlink.
	newFileFlags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL
)

var transferBuffers = sync.Pool{New: func() any { return new([transferSize]byte) }}

// uploadLocks serialises uploads to the same path, so that their contents never interleave. It is global because the
// file system is.
var uploadLocks keylock.Locks

var errSymlink = errors.New("the path has become a symlink")

// write puts content at a path, following symlinks. If the content cannot all be read or stored, an existing file is
// unchanged and no new file is left.
func (u *upload) write(path string, content io.Reader) error {
	buffer := transferBuffers.Get().(*[transferSize]byte)
	defer transferBuffers.Put(buffer)
	source := &blockReader{reader: content, buffer: buffer[:]}
	if err := source.next(); err != nil {
		return err
	}
	if err := u.store(path, source); !errors.Is(err, errSymlink) {
		return err
	}
	path, err := followLinks(path)
	if err != nil {
		return err
	}
	return u.store(path, source)
}

// store is write for a path that is no symlink. It looks nothing up before it must, since an upload may have thousands
// of files, and most of their time goes to system calls.
func (u *upload) store(path string, source *blockReader) error {
	unlock, _ := uploadLocks.Lock(context.Background(), path) // Only a cancelled wait fails.
	defer unlock()
	if file, err := openFile(path, newFileFlags); err == nil {
		return u.fill(file, source)
	}
	old, err := os.Lstat(path)
	switch {
	case err != nil:
		return u.create(path, source)
	case old.Mode()&fs.ModeSymlink != 0:
		return errSymlink
	case old.IsDir():
		return rpc.Invalid("%q is a directory", path)
	case !old.Mode().IsRegular():
		return writeSpecial(path, source)
	case source.last:
		err = overwrite(path, bytes.NewReader(source.block), int64(len(source.block)))
	default:
		err = replace(path, old, source)
	}
	if err != nil {
		return err
	}
	if stat := old.Sys().(*syscall.Stat_t); stat.Uid != u.actor.UID || stat.Gid != u.actor.GID {
		if err := os.Chown(path, int(u.actor.UID), int(u.actor.GID)); err != nil {
			return err
		}
	}
	return replaceMetadata(path, u.metadata)
}

// followLinks returns the path that a write would reach.
func followLinks(path string) (string, error) {
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			// The path is missing or is not a symlink.
			return path, nil
		}
		if !filepath.IsAbs(target) {
			// ".." in the target is relative to the symlink's real directory.
			dir, err := filepath.EvalSymlinks(filepath.Dir(path))
			if err != nil {
				return "", err
			}
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return "", &fs.PathError{Op: "write", Path: path, Err: unix.ELOOP}
}

func (u *upload) create(path string, source *blockReader) error {
	if _, err := makeDirs(filepath.Dir(path), u.actor.User); err != nil {
		return err
	}
	file, err := openFile(path, newFileFlags)
	if err != nil {
		return err
	}
	return u.fill(file, source)
}

// openFile is for regular files. os.OpenFile would make four more system calls, to find that they cannot be polled.
func openFile(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o644)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// fill writes and closes a new file, and removes it on failure.
func (u *upload) fill(file *os.File, source *blockReader) error {
	err := file.Chown(int(u.actor.UID), int(u.actor.GID))
	if err == nil {
		err = source.writeTo(file)
	}
	err = errors.Join(err, file.Close())
	if err == nil && len(u.metadata) > 0 {
		err = replaceMetadata(file.Name(), u.metadata)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// writeSpecial writes to a device or a pipe, without waiting for a pipe to get a reader.
func writeSpecial(path string, source *blockReader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	return errors.Join(source.writeTo(file), file.Close())
}

// overwrite changes a file in place, so that hard links and open descriptors see the change. The part that needs new
// space is written first, so a full disk fails the write while the old content is intact.
func overwrite(path string, content io.ReaderAt, size int64) (err error) {
	file, err := openFile(path, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	write := func(from, to int64) error {
		buffer := make([]byte, min(to-from+1, transferSize))
		_, err := io.CopyBuffer(io.NewOffsetWriter(file, from), io.NewSectionReader(content, from, to-from), buffer)
		return err
	}
	shared := min(size, info.Size())
	if err := write(shared, size); err != nil {
		_ = file.Truncate(info.Size())
		return err
	}
	if err := write(0, shared); err != nil || size >= info.Size() {
		return err
	}
	return file.Truncate(size)
}

// replace writes large content to a temporary file, and touches the old file only once all content has arrived.
func replace(path string, old fs.FileInfo, source *blockReader) error {
	staged, err := os.CreateTemp(filepath.Dir(path), watch.StagingPrefix)
	if err != nil {
		return err
	}
	defer func() {
		_ = staged.Close()
		_ = os.Remove(staged.Name())
	}()
	if err := source.writeTo(staged); err != nil {
		return fmt.Errorf("%q is unchanged: %w", path, err)
	}
	// A rename would break the file's hard links, and fails on a mount point.
	if stat := old.Sys().(*syscall.Stat_t); stat.Nlink == 1 {
		if err := errors.Join(staged.Chown(int(stat.Uid), int(stat.Gid)), staged.Chmod(old.Mode())); err != nil {
			return err
		}
		for name, value := range readAttributes(path) {
			if err := unix.Setxattr(staged.Name(), name, []byte(value), 0); err != nil {
				return &fs.PathError{Op: "keep the attribute " + name + " of", Path: path, Err: err}
			}
		}
		if os.Rename(staged.Name(), path) == nil {
			return nil
		}
	}
	info, err := staged.Stat()
	if err != nil {
		return err
	}
	return overwrite(path, staged, info.Size())
}

// blockReader reads a full buffer at a time, however small the underlying reads are.
type blockReader struct {
	reader io.Reader
	buffer []byte

	// block is the block that was read last, and last is true if nothing follows it.
	block []byte
	last  bool
}

// next reads a block. It cannot use io.ReadFull, which returns the same error for a short last block as a truncated
// HTTP body does.
func (b *blockReader) next() error {
	filled := 0
	for filled < len(b.buffer) && !b.last {
		n, err := b.reader.Read(b.buffer[filled:])
		filled += n
		b.last = errors.Is(err, io.EOF)
		if err != nil && !b.last {
			return rpc.Invalid("the content is cut short or damaged: %w", err)
		}
	}
	b.block = b.buffer[:filled]
	return nil
}

// writeTo writes the current block and all that follow.
func (b *blockReader) writeTo(w io.Writer) error {
	for {
		if _, err := w.Write(b.block); err != nil || b.last {
			return err
		}
		if err := b.next(); err != nil {
			return err
		}
	}
}
