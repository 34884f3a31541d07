package blob

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"syscall"

	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

const tempDir = ".drafts"

// Folder is a Store in a local folder, which one process uses at a time.
type Folder struct{ root *os.Root }

// OpenFolder makes the folder if need be, and drops what a crash left half written.
func OpenFolder(dir string) (*Folder, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(root.RemoveAll(tempDir), root.Mkdir(tempDir, 0o700)); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return &Folder{root}, nil
}

func (f *Folder) Close() error { return f.root.Close() }

func (f *Folder) Put(_ context.Context, key string, content io.Reader) error {
	temp := path.Join(tempDir, ids.New())
	err := f.write(temp, content)
	if err == nil {
		err = f.publish(temp, key)
	}
	if err != nil {
		_ = f.root.Remove(temp)
	}
	if errors.Is(err, syscall.ENOSPC) {
		return apierr.New(apierr.NoSpace, "the host's disk is full")
	}
	return err
}

func (f *Folder) write(name string, content io.Reader) error {
	file, err := f.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, content); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func (f *Folder) publish(temp, key string) error {
	if err := f.root.MkdirAll(path.Dir(key), 0o700); err != nil {
		return err
	}
	if err := f.root.Rename(temp, key); err != nil {
		return err
	}
	// Any of the folders above it may be new.
	for dir := key; dir != "."; {
		dir = path.Dir(dir)
		folder, err := f.root.Open(dir)
		if err != nil {
			return err
		}
		if err := errors.Join(folder.Sync(), folder.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (f *Folder) Open(_ context.Context, key string) (io.ReadSeekCloser, error) {
	file, err := f.root.Open(key)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (f *Folder) RemoveAll(_ context.Context, folder string) error { return f.root.RemoveAll(folder) }
