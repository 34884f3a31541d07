// Package watch reports changes in a directory, or in a whole tree.
//
// It uses inotify directly: following a tree through renames, and telling an upload's final rename from a new file,
// need details that fsnotify hides.
package watch

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"cubby/internal/proto/filesystempb"
	"cubby/internal/util/wait"
)

const (
	// StagingPrefix begins the name of a file that is about to replace another.
	// A watcher hides it, and reports the replacement as a write.
	StagingPrefix = ".cubby-upload-"

	maxQueued = 16384
	maxDirs   = 65536
)

// ErrLimit means that a watcher has hit a limit and can no longer report every change.
var ErrLimit = errors.New("the watch is over its limit")

// Event is one change. Its name is relative to the watched directory, and may be invalid UTF-8.
type Event = filesystempb.FilesystemEvent

// Watcher queues changes until they are taken.
type Watcher struct {
	// Ready signals when Take may have something new.
	Ready   wait.Signal
	file    *os.File
	stopped chan struct{}

	mu    sync.Mutex
	queue []*Event
	err   error
}

// Start watches a directory. Changes made after it returns are reported.
func Start(root string, recursive bool) (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("%w: start inotify: %w", ErrLimit, err)
	}
	w := &Watcher{file: os.NewFile(uintptr(fd), "inotify"), Ready: wait.NewSignal(), stopped: make(chan struct{})}
	raw, err := w.file.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, w.file.Close())
	}
	dirs := &tree{
		inotify: raw, root: root, recursive: recursive, report: w.push, names: map[int32]string{}, found: map[string]bool{},
	}
	if err := dirs.add(".", false); err != nil {
		return nil, errors.Join(err, w.file.Close())
	}
	go w.run(dirs)
	return w, nil
}

func (w *Watcher) run(dirs *tree) {
	defer close(w.stopped)
	buffer := make([]byte, 16<<10)
	var err error
	for err == nil {
		var n int
		if n, err = w.file.Read(buffer); err == nil {
			err = dirs.handleAll(parseInotifyEvents(buffer[:n]))
		}
	}
	_ = w.file.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = err
	w.Ready.Notify()
}

func (w *Watcher) push(name string, kind filesystempb.EventType) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := len(w.queue); n > 0 && w.queue[n-1].GetName() == name && w.queue[n-1].GetType() == kind {
		return nil
	}
	if len(w.queue) >= maxQueued {
		return fmt.Errorf("%w: more than %d changes were waiting; watch again and read them sooner", ErrLimit, maxQueued)
	}
	w.queue = append(w.queue, &Event{Name: name, Type: kind})
	w.Ready.Notify()
	return nil
}

// Take returns and clears the queued events. A failed watcher returns its error once its queue is empty.
func (w *Watcher) Take() ([]*Event, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.queue
	w.queue = nil
	if len(events) == 0 {
		return nil, w.err
	}
	if w.err != nil {
		w.Ready.Notify()
	}
	return events, nil
}

func (w *Watcher) Close() {
	_ = w.file.Close()
	<-w.stopped
}
