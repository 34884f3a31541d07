// Package durable makes a file or a folder appear atomically, even across a power cut.
package durable

import (
	"io/fs"
	"os"
	"path/filepath"
)

// Sync flushes a file, or a folder and all that is in it, to disk.
func Sync(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		return sync(path)
	})
}

// Publish syncs the file or folder at temp and renames it to final.
func Publish(temp, final string) error {
	if err := Sync(temp); err != nil {
		return err
	}
	if err := os.Rename(temp, final); err != nil {
		return err
	}
	return sync(filepath.Dir(final))
}

// WriteFile replaces the file at path, which only its owner may read.
func WriteFile(path string, content []byte) error {
	temp := path + ".draft"
	if err := os.WriteFile(temp, content, 0o600); err != nil {
		return err
	}
	return Publish(temp, path)
}

func sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// MakeDirs makes the folders of a relative path beneath top, which only their owner may enter.
func MakeDirs(top, path string) error {
	err := os.MkdirAll(filepath.Join(top, path), 0o700)
	for ; err == nil && path != "."; path = filepath.Dir(path) {
		err = sync(filepath.Join(top, filepath.Dir(path)))
	}
	return err
}
