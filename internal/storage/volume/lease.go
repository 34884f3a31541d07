package volume

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"cubby/internal/storage/blockdev"
	"cubby/internal/storage/volume/content"
	"cubby/internal/storage/volume/disk"
	"cubby/internal/util/apierr"
)

// unmountDelay saves a series of calls, or of short-lived sandboxes, from paying for a mount each.
const unmountDelay = 30 * time.Second

var errStopping = apierr.New(apierr.Unavailable, "the server is stopping; try again once it is back")

// Access is what a lease is for.
type Access int

const (
	// Read works even if the host's disk is full.
	Read Access = iota
	// Write reserves the volume's whole size on the host.
	Write
)

// Lease keeps a volume mounted until Release.
type Lease struct {
	// Release may be called more than once.
	Release func()
	disk    disk.Disk
}

func (l *Lease) Files() content.Tree { return content.Tree(l.disk.Root()) }

// Sync returns once all that was written to the volume is on the host's disk.
func (l *Lease) Sync() error { return l.disk.Sync() }

// Lease mounts a volume, if it is not mounted. The caller has authorized the request. For a volume of another node it
// returns an apierr.NotOwnerError.
func (m *Manager) Lease(ctx context.Context, id string, access Access) (*Lease, error) {
	state, err := m.mount(id)
	if err == nil {
		err = state.acquire(access, func() error { return m.ensureLocalLocked(ctx, id) })
	}
	_, marked := errors.AsType[*apierr.Error](err)
	switch {
	case err == nil:
		return &Lease{Release: sync.OnceFunc(state.release), disk: state.disk}, nil
	case marked:
		return nil, err
	case errors.Is(err, syscall.ENOSPC):
		return nil, apierr.New(apierr.NoSpace, "the host's disk has no room to reserve for volume %s, "+
			"which takes its whole size while it is written to; its files can still be read", id)
	}
	return nil, apierr.New(apierr.Failed, "volume %s could not be mounted: %w", id, err)
}

// ReadFrozen calls read with a volume's image, which is frozen meanwhile.
func (m *Manager) ReadFrozen(id string, read func(image *os.File) error) error {
	return m.withMount(id, func(state *mount) error { return state.disk.ReadFrozen(read) })
}

// Verify checks the file system of one of this host's volumes. New leases wait meanwhile.
func (m *Manager) Verify(ctx context.Context, id string) error {
	return m.withMount(id, func(state *mount) error {
		if err := state.unmountIfIdleLocked(); err != nil {
			return err
		}
		if state.mounted {
			return errors.New("it is in use")
		}
		return blockdev.Check(ctx, state.disk.Image())
	})
}

// withMount calls work while it holds the lock of a volume's mount.
func (m *Manager) withMount(id string, work func(*mount) error) error {
	state, err := m.mount(id)
	if err != nil {
		return err
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	return work(state)
}

// mount is the state of one volume's disk on this host.
type mount struct {
	disk disk.Disk

	mu                sync.Mutex
	leases            int
	mounted, reserved bool
	// closed refuses new leases for good, and leaving refuses them until the volume is offloaded.
	closed, leaving bool
	idle            *time.Timer
}

// adoptMount takes over an earlier server's mount. It stays mounted for unmountDelay, while its machines are adopted.
func adoptMount(found disk.Disk) *mount {
	found.Thaw()
	adopted := &mount{disk: found, mounted: true, leases: 1}
	adopted.release()
	return adopted
}

func (m *mount) acquire(access Access, ensureLocal func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leaving {
		return errLeaving
	}
	if !m.mounted && !m.closed {
		if err := ensureLocal(); err != nil {
			return err
		}
	}
	if _, err := os.Stat(string(m.disk)); errors.Is(err, fs.ErrNotExist) {
		return notFound(filepath.Base(string(m.disk)))
	}
	if m.closed {
		return errStopping
	}
	if !m.mounted {
		if err := m.disk.Mount(); err != nil {
			return err
		}
		m.mounted = true
	}
	defer m.scheduleUnmountLocked()
	if access == Write && !m.reserved {
		if err := m.disk.Reserve(); err != nil {
			return err
		}
		// No upload of this server's can be under way yet.
		if err := content.Tree(m.disk.Root()).ClearUploads(); err != nil {
			return err
		}
		m.reserved = true
	}
	m.leases++
	return nil
}

func (m *mount) release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leases--
	m.scheduleUnmountLocked()
}

func (m *mount) scheduleUnmountLocked() {
	if m.idle != nil {
		m.idle.Stop()
	}
	if m.leases > 0 {
		return
	}
	m.idle = time.AfterFunc(unmountDelay, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if err := m.unmountIfIdleLocked(); err != nil {
			slog.Error("cannot unmount a volume cleanly", "folder", string(m.disk), "error", err)
		}
	})
}

func (m *mount) unmountIfIdleLocked() error {
	if m.leases > 0 || !m.mounted {
		return nil
	}
	err := m.disk.Unmount()
	m.mounted, m.reserved = m.disk.IsMounted(), false
	return err
}

func (m *mount) close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	return m.unmountIfIdleLocked()
}

// end calls remove while nothing can mount the disk. Transfers in progress keep their open files.
func (m *mount) end(remove func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	remove()
	m.mounted, m.closed = false, true
}
