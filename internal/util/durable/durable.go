// Package durable makes a folder appear whole or not at all, also across a power cut.
package durable

import (
	"io/fs"
	"os"
	"path/filepath"
)

// Sync puts a file, or a folder and all that is in it, on the disk.
func Sync(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		return sync(path)
	})
}

// Publish syncs the file or folder at draft and renames it to final.
func Publish(draft, final string) error {
	if err := Sync(draft); err != nil {
		return err
	}
	if err := os.Rename(draft, final); err != nil {
		return err
	}
	return sync(filepath.Dir(final))
}

// WriteFile replaces the file at path, which only its owner may read.
func WriteFile(path string, content []byte) error {
	draft := path + ".draft"
	if err := os.WriteFile(draft, content, 0o600); err != nil {
		return err
	}
	return Publish(draft, path)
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
