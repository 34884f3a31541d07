// Package content reads and writes a volume's files from the host. Guests change
// the same files at any moment, so the kernel resolves every path beneath the
// volume's top (openat2), and the last name is then used without following links.
package content

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"cubby/internal/util/apierr"
)

const (
	// defaultOwner is the first ordinary user and group, which is "user" in the base template.
	defaultOwner = 1000
	maxPathBytes = 4095
	// maxDepth bounds the descriptors that a walk holds.
	maxDepth = 256
	// raceRetries bounds how often a guest's renames can restart a path lookup.
	raceRetries = 100
)

// Tree is the path of a file system that holds a volume's files and, out of
// guests' sight, its unfinished uploads.
type Tree string

// Top is the folder that guests see.
func (t Tree) Top() string { return filepath.Join(string(t), "files") }

func (t Tree) uploads() string { return filepath.Join(string(t), "uploads") }

// Make initializes an empty file system. Any user of any template may write to the top folder.
func (t Tree) Make() error {
	return errors.Join(os.Mkdir(t.uploads(), 0o700), os.Mkdir(t.Top(), 0o700),
		os.Chown(t.Top(), defaultOwner, defaultOwner), os.Chmod(t.Top(), 0o777))
}

// ClearUploads removes the uploads that a crash cut short.
func (t Tree) ClearUploads() error {
	entries, err := os.ReadDir(t.uploads())
	for _, entry := range entries {
		err = errors.Join(err, os.Remove(filepath.Join(t.uploads(), entry.Name())))
	}
	return err
}

// clean returns a client's path as an absolute one within the volume.
func clean(given string) (string, error) {
	relative := path.Clean(strings.TrimLeft(given, "/"))
	switch {
	case given == "":
		return "", apierr.New(apierr.Invalid, "path is missing; the top of the volume is /")
	case len(given) > maxPathBytes || strings.ContainsRune(given, 0):
		return "", apierr.New(apierr.Invalid, "a path may have %d bytes at most, and no NUL", maxPathBytes)
	case !filepath.IsLocal(relative):
		return "", explain(given, unix.EXDEV)
	default:
		return path.Join("/", relative), nil
	}
}

// open follows only those links that stay within the volume.
// Flags has O_PATH or O_DIRECTORY, so that a FIFO cannot make it wait.
func (t Tree) open(cleaned string, flags int) (*os.File, error) {
	top, err := os.Open(t.Top())
	if err != nil {
		return nil, err
	}
	defer top.Close()
	how := unix.OpenHow{
		Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_MAGICLINKS,
	}
	for attempt := 0; ; attempt++ {
		opened, err := unix.Openat2(fd(top), "."+cleaned, &how)
		if err == nil {
			return os.NewFile(uintptr(opened), cleaned), nil
		}
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) || attempt == raceRetries {
			return nil, err
		}
	}
}

func (t Tree) openDir(cleaned string) (*os.File, error) { return t.open(cleaned, unix.O_DIRECTORY) }

// openChild opens a folder by one name, which must not be a link.
func openChild(parent *os.File, name string) (*os.File, error) {
	opened, err := unix.Openat(fd(parent), name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(opened), name), nil
}

func fd(file *os.File) int { return int(file.Fd()) }

// at calls work with a cleaned path, and converts its error into an API error.
func at[T any](given string, work func(cleaned string) (T, error)) (result T, err error) {
	cleaned, err := clean(given)
	if err != nil {
		return result, err
	}
	result, err = work(cleaned)
	return result, explain(cleaned, err)
}

// atOpen is at for work on an open file, whose name is the cleaned path.
func atOpen[T any](t Tree, given string, flags int, work func(*os.File) (T, error)) (T, error) {
	return at(given, func(cleaned string) (result T, err error) {
		found, err := t.open(cleaned, flags)
		if err != nil {
			return result, err
		}
		defer found.Close()
		return work(found)
	})
}

var causes = map[unix.Errno]struct {
	kind apierr.Kind
	text string
}{
	unix.ENOENT:       {apierr.NotFound, "was not found"},
	unix.ENOTDIR:      {apierr.Invalid, "is not a directory, or has a part that is not"},
	unix.EISDIR:       {apierr.Invalid, "is a directory"},
	unix.EEXIST:       {apierr.Conflict, "already exists"},
	unix.EXDEV:        {apierr.Invalid, "leads out of the volume, by .. or by a link"},
	unix.ELOOP:        {apierr.Invalid, "goes through too many links"},
	unix.ENAMETOOLONG: {apierr.Invalid, "has a name that is longer than 255 bytes"},
	unix.ENOSPC:       {apierr.NoSpace, "does not fit: the volume is full"},
	unix.EMLINK:       {apierr.NoSpace, "does not fit in its directory"},
	unix.ENOTEMPTY:    {apierr.Conflict, "is being written to; try again"},
	unix.EAGAIN:       {apierr.Conflict, "is being renamed; try again"},
	unix.EROFS:        {apierr.Failed, "cannot be changed: the volume became read-only after an error of the host's disk"},
}

func explain(path string, err error) error {
	errno, _ := errors.AsType[unix.Errno](err)
	_, marked := errors.AsType[*apierr.Error](err)
	if cause, known := causes[errno]; known && !marked {
		return apierr.New(cause.kind, "%.500q %s", path, cause.text)
	}
	return err
}

// procPath returns a path to an open file, wherever it has been moved since.
func procPath(file *os.File) string { return fmt.Sprint("/proc/self/fd/", fd(file)) }

// readNames reads up to most further names of a folder, and none at its end.
func readNames(dir *os.File, most int) ([]string, error) {
	names, err := dir.Readdirnames(most)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return names, err
}

// hasJustChanged reports whether a guest removed or replaced a name after we had read it.
func hasJustChanged(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}
