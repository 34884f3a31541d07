package container

import (
	"context"
	"log/slog"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/idmap"
	"cubby/internal/storage/blockdev"
)

// makeDisk also chooses the machine's user ids, by the number of its loop device. That number is
// unique on the host across servers, and is reused only after the machine's last process has exited.
func (m *machine) makeDisk(ctx context.Context, options runtime.Options) (err error) {
	path := m.Path(diskFile)
	if err := blockdev.MakeThin(ctx, path, m.Size.DiskMB); err != nil {
		return err
	}
	if err := m.ReserveDisk(path, options); err != nil {
		return err
	}
	if m.disk, err = blockdev.OpenThin(path); err != nil {
		return err
	}
	number, err := blockdev.LoopNumber(m.disk.Device)
	if err != nil {
		return err
	}
	if m.ids, err = idmap.Nth(number); err != nil {
		return err
	}
	return m.WriteJSON(idsFile, m.ids)
}

// reserveMargin fails if the host has no space for a new disk's first writes.
func (m *machine) reserveMargin() error {
	if m.Reserved {
		return nil
	}
	state, err := m.disk.Grow()
	if err == nil && state == blockdev.Unsafe {
		return unix.ENOSPC
	}
	return err
}

// watchDisk updates the disk's reservation, and keeps it up to date in the background.
func (m *machine) watchDisk() (err error) {
	if m.disk == nil {
		if m.disk, err = blockdev.OpenThin(m.Path(diskFile)); err != nil {
			return err
		}
	}
	if m.Reserved {
		return nil
	}
	// Any watchdog leaves the container alone while this lock is held.
	folder, err := m.LockDir(unix.LOCK_EX)
	if err != nil {
		return err
	}
	// Without the file, the watchdog leaves all thawing to the next server.
	_ = os.WriteFile(m.Path(heldFile), nil, 0o600)
	m.watchdog.add(m.Dir)
	watcher := diskWatcher{disk: m.disk, onChange: func(state blockdev.SpaceState) {
		m.lacksSpace.Store(state != blockdev.Enough)
		m.adjustFreezer(func() { m.unsafeDisk = state == blockdev.Unsafe })
	}}
	watcher.grow()
	ctx, cancel := context.WithCancel(m.Alive)
	var watching sync.WaitGroup
	watching.Go(func() {
		defer folder.Close()
		defer m.poller.Remove(m.disk)
		for due := m.poller.Add(m.disk); ; watcher.grow() {
			select {
			case <-due:
			case <-ctx.Done():
				return
			}
		}
	})
	m.stopDiskWatcher = func() { cancel(); watching.Wait() }
	return nil
}

func (m *machine) closeDisk() {
	if m.disk != nil {
		m.disk.Close()
	}
}

func (m *machine) Flush() error        { return m.disk.Sync() }
func (m *machine) HasLostWrites() bool { return m.disk.HasLostWrites() }
func (m *machine) IsDiskFull() bool    { return m.lacksSpace.Load() }

// diskWatcher grows a disk's reservation. It calls onChange the first time, and whenever the disk's state changes.
type diskWatcher struct {
	disk     *blockdev.Thin
	onChange func(blockdev.SpaceState)
	state    blockdev.SpaceState
	reported bool
}

func (g *diskWatcher) grow() {
	state, err := g.disk.Grow()
	if g.reported && state == g.state {
		return
	}
	if err != nil {
		slog.Warn("cannot reserve room for a container's disk", "device", g.disk.Device.Name(), "error", err)
	}
	g.state, g.reported = state, true
	g.onChange(state)
}
