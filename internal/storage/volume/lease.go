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

	"cubby/internal/storage/volume/content"
	"cubby/internal/storage/volume/disk"
	"cubby/internal/util/apierr"
)

// linger keeps a run of calls, or of short sandboxes, from paying for a mount each.
const linger = 30 * time.Second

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
	// Release may be repeated.
	Release func()
	disk    disk.Disk
}

// Files is the volume's content.
func (l *Lease) Files() content.Tree { return content.Tree(l.disk.Root()) }

// Sync returns once all that was written to the volume is on the host's disk.
func (l *Lease) Sync() error { return l.disk.Sync() }

// Lease mounts a volume, if it is not mounted. The caller has checked who is
// asking. For a volume of another node it gives an apierr.NotOwnerError.
func (m *Manager) Lease(ctx context.Context, id string, access Access) (*Lease, error) {
	held, err := m.mount(id)
	if err == nil {
		err = held.acquire(access, func() error { return m.bring(ctx, id) })
	}
	_, marked := errors.AsType[*apierr.Error](err)
	switch {
	case err == nil:
		return &Lease{Release: sync.OnceFunc(held.release), disk: held.disk}, nil
	case marked:
		return nil, err
	case errors.Is(err, syscall.ENOSPC):
		return nil, apierr.New(apierr.NoSpace, "the host's disk has no room to reserve for volume %s, which takes its whole size while it is written to; its files can still be read", id)
	}
	return nil, apierr.New(apierr.Failed, "volume %s could not be mounted: %w", id, err)
}

// ReadStill gives read a volume's image, which nothing changes meanwhile.
func (m *Manager) ReadStill(id string, read func(image *os.File) error) error {
	held, err := m.mount(id)
	if err != nil {
		return err
	}
	held.mu.Lock()
	defer held.mu.Unlock()
	return held.disk.ReadStill(read)
}

// mount is the state of one volume's disk on this host.
type mount struct {
	disk disk.Disk

	mu                sync.Mutex
	leases            int
	mounted, reserved bool
	// closed refuses new leases, and leaving does until the volume is offloaded.
	closed, leaving bool
	idle            *time.Timer
}

// adoptMount takes over an earlier server's mount, which lingers for its machines to be adopted.
func adoptMount(found disk.Disk) *mount {
	found.Thaw()
	adopted := &mount{disk: found, mounted: true, leases: 1}
	adopted.release()
	return adopted
}

func (m *mount) acquire(access Access, bring func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leaving {
		return errLeaving
	}
	if !m.mounted && !m.closed {
		if err := bring(); err != nil {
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
	defer m.scheduleUnmount()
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
	m.scheduleUnmount()
}

// scheduleUnmount needs the lock.
func (m *mount) scheduleUnmount() {
	if m.idle != nil {
		m.idle.Stop()
	}
	if m.leases > 0 {
		return
	}
	m.idle = time.AfterFunc(linger, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if err := m.unmountIfIdle(); err != nil {
			slog.Error("cannot unmount a volume cleanly", "folder", string(m.disk), "error", err)
		}
	})
}

// unmountIfIdle needs the lock.
func (m *mount) unmountIfIdle() error {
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
	return m.unmountIfIdle()
}

// end has remove take the disk away while nothing can mount it. Transfers under way keep their open files.
func (m *mount) end(remove func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	remove()
	m.mounted, m.closed = false, true
}
