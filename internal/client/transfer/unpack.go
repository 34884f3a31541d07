package transfer

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// These limits keep an archive from using up this machine's inodes or our memory.
const (
	maxEntries   = 2_000_000
	maxSkipped   = 10_000
	maxNameBytes = 4096
)

// unpacker writes an untrusted archive into a directory.
type unpacker struct {
	root *os.Root
	*meter
	// dir is the latest path known to be made of real directories alone.
	dir string
}

func unpack(r io.Reader, root *os.Root, maxBytes int64, m *meter) error {
	u := &unpacker{root: root, meter: m, dir: "."}
	archive := tar.NewReader(r)
	for range maxEntries {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case len(header.Name) > maxNameBytes || len(header.Linkname) > maxNameBytes:
			return fmt.Errorf("the directory holds a path of more than %d bytes", maxNameBytes)
		case !filepath.IsLocal(header.Name):
			return fmt.Errorf("the sandbox sent %q, which lies outside the directory", header.Name)
		case header.Size > maxBytes-m.Bytes:
			return ErrTooLarge
		case len(m.Skipped) >= maxSkipped:
			return fmt.Errorf("over %d entries cannot be copied: pack the directory in the sandbox, and get that file",
				maxSkipped)
		}
		name := filepath.Clean(header.Name)
		if err := u.add(name, header, archive); err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
	}
	return fmt.Errorf("the directory has %d entries or more: get its parts one at a time", maxEntries)
}

func (u *unpacker) add(name string, header *tar.Header, content io.Reader) error {
	mode := fs.FileMode(header.Mode).Perm()
	if header.Typeflag == tar.TypeDir {
		return u.makeDir(name, mode|0o700)
	}
	if err := u.makeDir(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeReg:
		u.Files++
		err := saveFile(u.root, name, mode, func(w io.Writer) error {
			_, err := io.Copy(io.MultiWriter(w, u.meter), content)
			return err
		})
		if err != nil {
			return err
		}
		return u.root.Chtimes(name, header.ModTime, header.ModTime)
	case tar.TypeSymlink:
		if !staysInside(name, header.Linkname) {
			return u.skip(name, fmt.Sprintf("it links to %q, which may lie outside the directory", header.Linkname))
		}
		u.Files++
		return replace(u.root, name, func(temporary string) error { return u.root.Symlink(header.Linkname, temporary) })
	case tar.TypeLink:
		// A second name for a symbolic link would read its target from another depth.
		if info, err := u.root.Lstat(header.Linkname); err != nil || !info.Mode().IsRegular() {
			return u.skip(name, "it is a hard link to no file of the directory")
		}
		u.Files++
		return replace(u.root, name, func(temporary string) error { return u.root.Link(header.Linkname, temporary) })
	}
	return u.skip(name, notAFile)
}

func (u *unpacker) skip(name, reason string) error {
	u.Skipped = append(u.Skipped, Skip{name, reason})
	return nil
}

// makeDir makes a directory and its parents. It refuses to pass through a link,
// so that an entry's name tells how deep it really lies.
func (u *unpacker) makeDir(name string, mode fs.FileMode) error {
	if name == "." || name == u.dir || strings.HasPrefix(u.dir, name+"/") {
		return nil
	}
	if err := u.makeDir(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	if err := u.root.Mkdir(name, mode); errors.Is(err, fs.ErrExist) {
		if info, err := u.root.Lstat(name); err != nil || !info.IsDir() {
			return fmt.Errorf("a file or link is in the way of the directory %q", name)
		}
	} else if err != nil {
		return err
	}
	u.dir = name
	return nil
}

// staysInside reports whether a link first climbs no higher than the top directory,
// and then only descends. A ".." after a name could undo another link instead.
func staysInside(name, target string) bool {
	if target == "" || filepath.IsAbs(target) {
		return false
	}
	steps := strings.Split(target, "/")
	for depth := strings.Count(name, "/"); len(steps) > 0; steps = steps[1:] {
		if steps[0] == ".." && depth > 0 {
			depth--
		} else if steps[0] != "." && steps[0] != "" {
			break
		}
	}
	return !slices.Contains(steps, "..")
}
