package container

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/idmap"
	"cubby/internal/storage/blockdev"
)

// makeDisk also settles the machine's ids. Its loop device has a number that is
// unique on the host, whatever server asks, and free again only after its last process.
func (m *machine) makeDisk(ctx context.Context, spec runtime.Options) (err error) {
	path := filepath.Join(m.Dir, diskFile)
	if err := blockdev.MakeThin(ctx, path, m.Size.DiskMB); err != nil {
		return err
	}
	if err := m.ReserveDisk(path, spec); err != nil {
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

// reserveMargin fails if the host has no room for a new disk's first writes.
func (m *machine) reserveMargin() error {
	if m.Reserved {
		return nil
	}
	room, err := m.disk.Grow()
	if err == nil && room == blockdev.Unsafe {
		return unix.ENOSPC
	}
	return err
}

// guardDisk brings the disk's reservation up to date, and keeps it so.
func (m *machine) guardDisk() (err error) {
	if m.disk == nil {
		if m.disk, err = blockdev.OpenThin(filepath.Join(m.Dir, diskFile)); err != nil {
			return err
		}
	}
	if m.Reserved {
		return nil
	}
	folder, err := takeFromStandby(m.Dir)
	if err != nil {
		return err
	}
	// Without the file, a standby leaves all thawing to the next server.
	_ = os.WriteFile(filepath.Join(m.Dir, heldFile), nil, 0o600)
	m.standby.cover(m.Dir)
	guard := diskGuard{disk: m.disk, onChange: func(room blockdev.Room) {
		m.lacksRoom.Store(room != blockdev.Enough)
		m.adjustFreezer(func() { m.unsafeDisk = room == blockdev.Unsafe })
	}}
	guard.grow()
	ctx, cancel := context.WithCancel(m.Alive)
	var guarding sync.WaitGroup
	guarding.Go(func() {
		defer folder.Close()
		defer m.poller.Remove(m.disk)
		for due := m.poller.Add(m.disk); ; guard.grow() {
			select {
			case <-due:
			case <-ctx.Done():
				return
			}
		}
	})
	m.stopGuard = func() { cancel(); guarding.Wait() }
	return nil
}

func (m *machine) closeDisk() {
	if m.disk != nil {
		m.disk.Close()
	}
}

func (m *machine) Flush() error        { return m.disk.Sync() }
func (m *machine) HasLostWrites() bool { return m.disk.HasLostWrites() }
func (m *machine) LacksDiskRoom() bool { return m.lacksRoom.Load() }

// diskGuard tells of a disk's room at first, and after each change.
type diskGuard struct {
	disk     *blockdev.Thin
	onChange func(blockdev.Room)
	room     blockdev.Room
	told     bool
}

func (g *diskGuard) grow() {
	room, err := g.disk.Grow()
	if g.told && room == g.room {
		return
	}
	if err != nil {
		slog.Warn("cannot reserve room for a container's disk", "device", g.disk.Device.Name(), "error", err)
	}
	g.room, g.told = room, true
	g.onChange(room)
}
