package content

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/util/apierr"
)

const (
	// MaxListDepth is the most levels that one list goes down.
	MaxListDepth = maxDepth

	maxListEntries = 200_000
	maxListBytes   = 32 << 20
)

// Type is the kind of an entry, as the API spells it.
type Type string

// Anything but these is "unknown".
const (
	File      Type = "file"
	Directory Type = "directory"
	Symlink   Type = "symlink"
)

// Entry describes a file, a folder, or a link itself.
type Entry struct {
	Path string
	Type Type
	Size int64
	// Mode holds the permission bits.
	Mode, UID, GID              uint32
	Accessed, Modified, Changed time.Time
	Target                      string
}

// describe stats a name in a folder or, if name is empty, the open file itself.
func describe(open *os.File, name, shownAs string) (Entry, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(fd(open), name, &stat, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH); err != nil {
		return Entry{}, err
	}
	moment := func(spec unix.Timespec) time.Time { return time.Unix(spec.Unix()).UTC() }
	entry := Entry{
		Path: shownAs, Type: "unknown", Size: stat.Size, Mode: stat.Mode &^ unix.S_IFMT, UID: stat.Uid, GID: stat.Gid,
		Accessed: moment(stat.Atim), Modified: moment(stat.Mtim), Changed: moment(stat.Ctim),
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		entry.Type = File
	case unix.S_IFDIR:
		entry.Type = Directory
	case unix.S_IFLNK:
		target := make([]byte, maxPathBytes)
		// It fails only if a guest has just replaced the link.
		length, _ := unix.Readlinkat(fd(open), name, target)
		entry.Type, entry.Target = Symlink, string(target[:max(length, 0)])
	}
	return entry, nil
}

func (t Tree) Stat(given string) (Entry, error) {
	return at(given, func(cleaned string) (Entry, error) {
		found, err := t.open(cleaned, unix.O_PATH|unix.O_NOFOLLOW)
		if errors.Is(err, unix.ENOTDIR) {
			err = unix.ENOENT
		}
		if err != nil {
			return Entry{}, err
		}
		defer found.Close()
		return describe(found, "", cleaned)
	})
}

// Open opens a regular file for reading.
func (t Tree) Open(given string) (*os.File, error) {
	// Opening a device can have side effects, so check the type first.
	return atOpen(t, given, unix.O_PATH, func(found *os.File) (*os.File, error) {
		switch entry, err := describe(found, "", found.Name()); {
		case err != nil:
			return nil, err
		case entry.Type == Directory:
			return nil, unix.EISDIR
		case entry.Type != File:
			return nil, apierr.New(apierr.Invalid, "%.500q is not a regular file", found.Name())
		}
		return os.Open(procPath(found))
	})
}

// List describes what is in a folder, by name, down to a depth of 1 or more. It enters no link on the way down.
func (t Tree) List(ctx context.Context, given string, depth int) ([]Entry, error) {
	return atOpen(t, given, unix.O_DIRECTORY, func(dir *os.File) ([]Entry, error) {
		var found listing
		err := found.add(ctx, dir, dir.Name(), depth)
		return found.entries, err
	})
}

type listing struct {
	entries []Entry
	// names counts the names that were read, and bytes the length of the paths in entries.
	names, bytes int
}

var errLongList = apierr.New(apierr.Invalid,
	"the list is over the limit of %d entries or %d bytes of paths; ask for less depth", maxListEntries, maxListBytes)

func (l *listing) add(ctx context.Context, dir *os.File, dirPath string, depth int) error {
	names, err := readNames(dir, maxListEntries-l.names+1)
	l.names += len(names)
	if l.names > maxListEntries {
		return errLongList
	}
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if err := l.addOne(ctx, dir, name, path.Join(dirPath, name), depth); err != nil && !hasJustChanged(err) {
			return err
		}
	}
	return nil
}

func (l *listing) addOne(ctx context.Context, dir *os.File, name, shownAs string, depth int) error {
	entry, err := describe(dir, name, shownAs)
	if err != nil {
		return err
	}
	l.bytes += len(entry.Path) + len(entry.Target)
	if l.bytes > maxListBytes {
		return errLongList
	}
	l.entries = append(l.entries, entry)
	if entry.Type != Directory || depth == 1 {
		return nil
	}
	child, err := openChild(dir, name)
	if err != nil {
		return err
	}
	defer child.Close()
	return l.add(ctx, child, shownAs, depth-1)
}

// Usage returns how many bytes the files take, and how many more would fit.
func (t Tree) Usage() (used, free int64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(string(t), &stat)
	return int64(stat.Blocks-stat.Bfree) * stat.Bsize, int64(stat.Bavail) * stat.Bsize, err
}
