package content

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"cubby/internal/util/apierr"
)

const copyBytes = 256 << 10

// Attributes are the owner and permissions to set. Nil leaves one as it is.
type Attributes struct{ UID, GID, Mode *uint32 }

// or fills in what is nil.
func (a Attributes) or(uid, gid, mode uint32) Attributes {
	return Attributes{cmp.Or(a.UID, &uid), cmp.Or(a.GID, &gid), cmp.Or(a.Mode, &mode)}
}

func (a Attributes) apply(open *os.File) error {
	if a.UID != nil || a.GID != nil {
		id := func(given *uint32) int {
			if given == nil {
				return -1
			}
			return int(*given)
		}
		// First, since it clears the set-user-ID bit.
		if err := unix.Fchownat(fd(open), "", id(a.UID), id(a.GID), unix.AT_EMPTY_PATH); err != nil {
			return err
		}
	}
	if a.Mode == nil {
		return nil
	}
	return unix.Chmod(procPath(open), *a.Mode)
}

// Change sets the attributes of what a path leads to.
func (t Tree) Change(given string, attributes Attributes) (Entry, error) {
	return atOpen(t, given, unix.O_PATH, func(found *os.File) (Entry, error) {
		if err := attributes.apply(found); err != nil {
			return Entry{}, err
		}
		return describe(found, "", found.Name())
	})
}

// MakeDir makes a folder. With parents it also makes those above, and accepts one that exists.
func (t Tree) MakeDir(given string, attributes Attributes, parents bool) (Entry, error) {
	return at(given, func(cleaned string) (Entry, error) {
		var dir *os.File
		var err error
		if parents {
			dir, err = t.ensureDir(cleaned, attributes)
		} else {
			dir, err = t.makeDir(cleaned, attributes, false)
		}
		if err != nil {
			return Entry{}, err
		}
		defer dir.Close()
		return describe(dir, "", cleaned)
	})
}

// ensureDir opens a folder, which it makes if need be, with those above it.
func (t Tree) ensureDir(cleaned string, attributes Attributes) (*os.File, error) {
	dir, err := t.openDir(cleaned)
	if errors.Is(err, unix.ENOENT) && cleaned != "/" {
		if dir, err = t.makeDir(cleaned, attributes, true); errors.Is(err, unix.EEXIST) {
			return t.openDir(cleaned)
		}
	}
	return dir, err
}

// openParent opens the folder that holds a path. Those that it makes get the owner in attributes.
func (t Tree) openParent(cleaned string, attributes Attributes, create bool) (*os.File, error) {
	if !create {
		return t.openDir(path.Dir(cleaned))
	}
	attributes.Mode = nil
	return t.ensureDir(path.Dir(cleaned), attributes)
}

func (t Tree) makeDir(cleaned string, attributes Attributes, parents bool) (*os.File, error) {
	if cleaned == "/" {
		return nil, unix.EEXIST
	}
	parent, err := t.openParent(cleaned, attributes, parents)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if err := unix.Mkdirat(fd(parent), path.Base(cleaned), 0o700); err != nil {
		return nil, err
	}
	dir, err := openChild(parent, path.Base(cleaned))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(attributes.or(defaultOwner, defaultOwner, 0o755).apply(dir), dir.Sync()); err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}

// Write creates a file atomically and syncs it. It makes missing parents. A replaced file passes on its owner and mode.
func (t Tree) Write(given string, from io.Reader, attributes Attributes, replace bool) (Entry, error) {
	return at(given, func(cleaned string) (Entry, error) {
		switch old, err := t.Stat(cleaned); {
		case apierr.Is(err, apierr.NotFound):
		case err != nil:
			return Entry{}, err
		case old.Type == Directory:
			return Entry{}, unix.EISDIR
		case !replace:
			return Entry{}, unix.EEXIST
		case old.Type == File:
			attributes = attributes.or(old.UID, old.GID, old.Mode&0o777)
		}
		upload, err := os.CreateTemp(t.uploads(), "")
		if err != nil {
			return Entry{}, err
		}
		defer os.Remove(upload.Name())
		defer upload.Close()
		// The wrapper keeps the file from choosing a smaller buffer.
		if _, err := io.CopyBuffer(struct{ io.Writer }{upload}, from, make([]byte, copyBytes)); err != nil {
			return Entry{}, err
		}
		if err := errors.Join(attributes.or(defaultOwner, defaultOwner, 0o644).apply(upload), upload.Sync()); err != nil {
			return Entry{}, err
		}
		if err := t.publish(upload, cleaned, attributes, replace); err != nil {
			return Entry{}, err
		}
		return describe(upload, "", cleaned)
	})
}

func (t Tree) publish(upload *os.File, cleaned string, attributes Attributes, replace bool) error {
	parent, err := t.openParent(cleaned, attributes, true)
	if err != nil {
		return err
	}
	defer parent.Close()
	var flags uint
	if !replace {
		flags = unix.RENAME_NOREPLACE
	}
	if err := unix.Renameat2(unix.AT_FDCWD, upload.Name(), fd(parent), path.Base(cleaned), flags); err != nil {
		return err
	}
	return parent.Sync()
}

// Remove deletes a file, a link, or a folder with all that is in it.
func (t Tree) Remove(ctx context.Context, given string) error {
	_, err := at(given, func(cleaned string) (any, error) {
		if cleaned == "/" {
			return nil, apierr.New(apierr.Invalid,
				"the top of a volume cannot be removed; remove what is in it, or delete the volume")
		}
		parent, err := t.openDir(path.Dir(cleaned))
		if err != nil {
			return nil, err
		}
		defer parent.Close()
		return nil, errors.Join(removeAll(ctx, parent, path.Base(cleaned), maxDepth), parent.Sync())
	})
	return err
}

func removeAll(ctx context.Context, parent *os.File, name string, depthLeft int) error {
	if err := unix.Unlinkat(fd(parent), name, 0); !errors.Is(err, unix.EISDIR) {
		return err
	}
	if depthLeft == 0 {
		return apierr.New(apierr.Invalid, "its directories are more than %d deep; remove it from inside a sandbox", maxDepth)
	}
	dir, err := openChild(parent, name)
	if err != nil {
		return err
	}
	defer dir.Close()
	const batch = 1024
	for {
		names, err := readNames(dir, batch)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if len(names) == 0 {
			return unix.Unlinkat(fd(parent), name, unix.AT_REMOVEDIR)
		}
		for _, child := range names {
			if err := removeAll(ctx, dir, child, depthLeft-1); err != nil && !hasJustChanged(err) {
				return err
			}
		}
	}
}
