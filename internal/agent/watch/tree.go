package watch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"cubby/internal/proto/filesystempb"
)

const watchMask = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE |
	unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK

type inotifyEvent struct {
	watch        int32
	mask, cookie uint32
	name         string
}

func parseInotifyEvents(data []byte) []inotifyEvent {
	var events []inotifyEvent
	for len(data) >= unix.SizeofInotifyEvent {
		header, rest := data[:unix.SizeofInotifyEvent], data[unix.SizeofInotifyEvent:]
		length := min(int(binary.NativeEndian.Uint32(header[12:])), len(rest))
		events = append(events, inotifyEvent{
			watch:  int32(binary.NativeEndian.Uint32(header)),
			mask:   binary.NativeEndian.Uint32(header[4:]),
			cookie: binary.NativeEndian.Uint32(header[8:]),
			name:   string(bytes.TrimRight(rest[:length], "\x00")),
		})
		data = rest[length:]
	}
	return events
}

// tree turns inotify events into Events, and keeps a watch on each directory.
type tree struct {
	inotify   syscall.RawConn
	root      string
	recursive bool
	report    func(name string, kind filesystempb.EventType) error

	// names maps a watch descriptor to its directory, relative to the root.
	names map[int32]string
	// found holds the paths reported by scanning a new directory, so that an inotify event does not report them
	// again.
	found map[string]bool
	// stagingCookie pairs the latest IN_MOVED_FROM of a staging file with its IN_MOVED_TO.
	stagingCookie uint32
}

// add watches a directory and, if recursive, its subdirectories. A new directory may have been filled before its
// watch began, so its contents are reported.
func (t *tree) add(dir string, isNew bool) error {
	if len(t.names) >= maxDirs {
		return fmt.Errorf("%w: there are more than %d directories; watch a smaller tree", ErrLimit, maxDirs)
	}
	path, mask := filepath.Join(t.root, dir), uint32(watchMask)
	if dir != "." {
		mask |= unix.IN_DONT_FOLLOW
	}
	var watch int
	var err error
	closedErr := t.inotify.Control(func(fd uintptr) { watch, err = unix.InotifyAddWatch(int(fd), path, mask) })
	if closedErr != nil {
		return closedErr
	}
	switch {
	case dir != "." && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)):
		return nil
	case err != nil:
		return &fs.PathError{Op: "watch", Path: path, Err: err}
	}
	t.names[int32(watch)] = dir
	if !t.recursive {
		return nil
	}
	// A directory that cannot be listed has just been removed, which inotify will report.
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		if isNew && !t.found[name] && !strings.HasPrefix(entry.Name(), StagingPrefix) {
			if err := t.reportFound(name, entry); err != nil {
				return err
			}
		}
		if entry.IsDir() {
			if err := t.add(name, isNew); err != nil {
				return err
			}
		}
	}
	return nil
}

// reportFound reports the events that inotify would have sent, had the watch begun in time.
func (t *tree) reportFound(name string, entry fs.DirEntry) error {
	if len(t.found) >= maxQueued {
		clear(t.found)
	}
	t.found[name] = true
	if err := t.report(name, filesystempb.EventType_EVENT_TYPE_CREATE); err != nil {
		return err
	}
	if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return t.report(name, filesystempb.EventType_EVENT_TYPE_WRITE)
	}
	return nil
}

// remove ends the watches on a directory that has moved away, and on its subdirectories.
func (t *tree) remove(dir string) {
	within := func(name string) bool { return name == dir || strings.HasPrefix(name, dir+"/") }
	for watch, name := range t.names {
		if within(name) {
			delete(t.names, watch)
			_ = t.inotify.Control(func(fd uintptr) { _, _ = unix.InotifyRmWatch(int(fd), uint32(watch)) })
		}
	}
	maps.DeleteFunc(t.found, func(name string, _ bool) bool { return within(name) })
}

func (t *tree) handleAll(events []inotifyEvent) error {
	for _, n := range events {
		if err := t.handle(n); err != nil {
			return err
		}
	}
	return nil
}

func (t *tree) handle(n inotifyEvent) error {
	dir, watched := t.names[n.watch]
	switch {
	case n.mask&unix.IN_Q_OVERFLOW != 0:
		return fmt.Errorf("%w: files changed faster than they could be reported; watch again", ErrLimit)
	case n.mask&unix.IN_IGNORED != 0:
		delete(t.names, n.watch)
		return nil
	case !watched, n.name == "" && dir != ".":
		// Events on a subdirectory itself are reported by its parent's watch.
		return nil
	case strings.HasPrefix(n.name, StagingPrefix):
		if n.mask&unix.IN_MOVED_FROM != 0 {
			t.stagingCookie = n.cookie
		}
		return nil
	}
	return t.translate(n, filepath.Join(dir, n.name))
}

func (t *tree) translate(n inotifyEvent, name string) error {
	isSubtree := t.recursive && n.mask&unix.IN_ISDIR != 0 && n.name != ""
	switch {
	case n.mask&unix.IN_MODIFY != 0, n.mask&unix.IN_MOVED_TO != 0 && n.cookie == t.stagingCookie:
		return t.report(name, filesystempb.EventType_EVENT_TYPE_WRITE)
	case n.mask&unix.IN_ATTRIB != 0:
		return t.report(name, filesystempb.EventType_EVENT_TYPE_CHMOD)
	case n.mask&(unix.IN_DELETE|unix.IN_DELETE_SELF) != 0:
		delete(t.found, name)
		return t.report(name, filesystempb.EventType_EVENT_TYPE_REMOVE)
	case n.mask&(unix.IN_MOVED_FROM|unix.IN_MOVE_SELF) != 0:
		delete(t.found, name)
		if isSubtree {
			t.remove(name)
		}
		return t.report(name, filesystempb.EventType_EVENT_TYPE_RENAME)
	case n.mask&(unix.IN_CREATE|unix.IN_MOVED_TO) == 0:
		return nil
	case n.mask&unix.IN_CREATE != 0 && t.found[name]:
		delete(t.found, name)
		return nil
	}
	if err := t.report(name, filesystempb.EventType_EVENT_TYPE_CREATE); err != nil || !isSubtree {
		return err
	}
	// The contents of a moved directory are not new.
	return t.add(name, n.mask&unix.IN_CREATE != 0)
}
