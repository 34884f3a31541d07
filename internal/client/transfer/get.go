package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"cubby/internal/client"
)

var ErrTooLarge = errors.New("the download is larger than its limit")

// Get copies a remote file or directory, of at most maxBytes, so that it becomes the
// local path. A directory is merged into one that exists, and nothing is written
// outside it. A local file is replaced only by a complete one.
func Get(ctx context.Context, sandbox *client.Sandbox, remote, local string, maxBytes int64, progress Progress) (Report, error) {
	entry, err := sandbox.Stat(ctx, remote)
	if err != nil {
		return Report{}, err
	}
	m := &meter{progress: progress}
	if client.IsDir(entry) {
		err = getDir(ctx, sandbox, remote, local, maxBytes, m)
	} else {
		m.total = entry.GetSize()
		err = saveAs(local, fs.FileMode(entry.GetMode()), func(w io.Writer) error {
			return download(ctx, sandbox, remote, w, maxBytes, m)
		})
	}
	return m.Report, err
}

func GetStream(ctx context.Context, sandbox *client.Sandbox, remote string, w io.Writer, maxBytes int64) error {
	return download(ctx, sandbox, remote, w, maxBytes, &meter{})
}

func download(ctx context.Context, sandbox *client.Sandbox, remote string, w io.Writer, maxBytes int64, m *meter) error {
	if m.total > maxBytes {
		return ErrTooLarge
	}
	content, err := sandbox.Download(ctx, remote)
	if err != nil {
		return err
	}
	defer content.Close()
	m.Files = 1
	n, err := io.Copy(io.MultiWriter(w, m), io.LimitReader(content, maxBytes+1))
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the download broke off after %d bytes: try again", n)
	} else if n > maxBytes {
		return ErrTooLarge
	}
	return err
}

// saveAs writes to a path that the user named, and so follows links as cp does.
func saveAs(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	// A device such as /dev/null, or a pipe, is written to and never replaced.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(fill(file), file.Close())
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	root, err := openDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer root.Close()
	return saveFile(root, filepath.Base(path), mode, fill)
}

func openDir(path string) (*os.Root, error) {
	if err := os.MkdirAll(path, 0o777); err != nil {
		return nil, err
	}
	return os.OpenRoot(path)
}

// saveFile replaces a file atomically with what fill writes. Setuid and similar bits are dropped.
func saveFile(root *os.Root, name string, mode fs.FileMode, fill func(io.Writer) error) error {
	mode = mode.Perm() | 0o400
	old, err := root.Lstat(name)
	replacing := err == nil && old.Mode().IsRegular()
	if replacing {
		// A private file stays private.
		mode &= old.Mode().Perm() | (old.Mode()&0o444)>>2 | 0o700
	}
	return replace(root, name, func(temporary string) error {
		file, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		err = fill(file)
		if err == nil && replacing {
			err = file.Sync()
		}
		return errors.Join(err, file.Close())
	})
}

// replace calls create with a temporary name, and then renames the new entry into place.
func replace(root *os.Root, name string, create func(temporary string) error) error {
	temporary := filepath.Join(filepath.Dir(name), ".cubby-"+rand.Text())
	// Also after success: renaming a hard link onto its own file leaves both names.
	defer func() { _ = root.Remove(temporary) }()
	if err := create(temporary); err != nil {
		return err
	}
	return root.Rename(temporary, name)
}

func getDir(ctx context.Context, sandbox *client.Sandbox, remote, local string, maxBytes int64, m *meter) error {
	root, err := openDir(local)
	if err != nil {
		return err
	}
	defer root.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reader, writer := io.Pipe()
	var sender sync.WaitGroup
	sender.Go(func() { writer.CloseWithError(runTar(ctx, sandbox, remote, "-c -f - .", nil, writer)) })
	if err = unpack(reader, root, maxBytes, m); err == nil {
		// The stream ends with tar's error, if any, after the archive's padding.
		if _, err = io.CopyN(io.Discard, reader, 1<<20); errors.Is(err, io.EOF) {
			err = nil
		} else if err == nil {
			err = errors.New("the sandbox kept sending after the end of the directory")
		}
	}
	cancel()
	reader.Close()
	sender.Wait()
	return err
}
