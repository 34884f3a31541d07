// Package volume manages the folders that outlive sandboxes. Each is a disk image, mounted on the host for as long as
// something holds a lease on it.
//
// As with sandboxes, the database says what exists: a disk is created before its record and removed after it, and a
// disk with no record is garbage.
package volume

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/storage/volume/content"
	"cubby/internal/storage/volume/disk"
	"cubby/internal/util/apierr"
	"cubby/internal/util/durable"
	"cubby/internal/util/ids"
)

const (
	// DefaultSizeMB is the size of a volume unless its creator or the operator names another.
	DefaultSizeMB = 2048

	smallestSizeMB = 16
	largestSizeMB  = 1 << 20
	maxVolumes     = 10_000
)

var nameLetters = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func isValidName(name string) bool { return len(name) <= 128 && nameLetters.MatchString(name) }

// Manager owns every volume of this host.
type Manager struct {
	store         *db.Store
	dir           string
	defaultSizeMB int
	// cluster is nil on a single server.
	cluster *Cluster

	deleting, creating sync.RWMutex
	// mu is never held while a mount's own lock is taken.
	mu     sync.Mutex
	mounts map[string]*mount
	closed bool
}

// Open takes over the volumes in dir, with any mounts that a crash left.
func Open(ctx context.Context, records *db.Store, dir string, defaultSizeMB int) (*Manager, error) {
	m := &Manager{store: records, dir: dir, defaultSizeMB: defaultSizeMB, mounts: map[string]*mount{}}
	recorded, err := records.VolumeIDs(ctx)
	if err := errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return nil, err
	}
	slices.Sort(recorded)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		id := entry.Name()
		if _, known := slices.BinarySearch(recorded, id); known && m.disk(id).IsMounted() {
			m.mounts[id] = adoptMount(m.disk(id))
		} else if !known && ids.Valid(id) {
			m.discard(id)
		}
	}
	return m, err
}

// Close unmounts the volumes, except those of machines that are left running.
func (m *Manager) Close() (err error) {
	m.mu.Lock()
	m.closed = true
	mounts := slices.Collect(maps.Values(m.mounts))
	m.mu.Unlock()
	for _, each := range mounts {
		err = errors.Join(err, each.close())
	}
	return err
}

func (m *Manager) disk(id string) disk.Disk { return disk.Disk(filepath.Join(m.dir, id)) }

// discard removes a disk that has no record. If it cannot, the next start tries again.
func (m *Manager) discard(id string) {
	if err := m.disk(id).Remove(); err != nil {
		slog.Error("cannot remove a volume's files yet", "volume", id, "error", err)
	}
}

// CheckSize refuses a size that no volume can have.
func CheckSize(sizeMB int) error {
	if sizeMB < smallestSizeMB || sizeMB > largestSizeMB {
		return apierr.New(apierr.Invalid, "a volume's size must be from %d to %d MB, not %d",
			smallestSizeMB, largestSizeMB, sizeMB)
	}
	return nil
}

// Create makes an empty volume. A size of zero means the default.
func (m *Manager) Create(ctx context.Context, project, name string, sizeMB int) (model.Volume, error) {
	record := model.Volume{
		ID: ids.New(), Project: project, Name: name,
		SizeMB: cmp.Or(sizeMB, m.defaultSizeMB), CreatedAt: model.Now(),
	}
	if !isValidName(name) {
		return record, apierr.New(apierr.Invalid, "%.200q cannot be a volume's name: use 1 to 128 letters, digits, _ and -", name)
	}
	m.creating.RLock()
	defer m.creating.RUnlock()
	if err := CheckSize(record.SizeMB); err != nil {
		return record, err
	}
	if m.cluster != nil {
		if err := m.cluster.RedirectIfDraining(); err != nil {
			return record, err
		}
	}
	tempID := ids.New()
	defer m.discard(tempID)
	err := makeDisk(ctx, m.disk(tempID), record.SizeMB)
	if err == nil {
		err = durable.Publish(string(m.disk(tempID)), string(m.disk(record.ID)))
	}
	if errors.Is(err, syscall.ENOSPC) {
		err = apierr.New(apierr.NoSpace, "the volume could not be made: the host's disk is full")
	} else if err != nil {
		err = apierr.New(apierr.Failed, "the volume could not be made: %w", err)
	} else {
		err = m.store.InsertVolume(ctx, record, maxVolumes)
	}
	if err != nil {
		m.discardUnlessInDoubt(record.ID, err)
	}
	return record, err
}

// makeDisk mounts the new disk once, so that a host that cannot mount fails before anyone relies on the volume.
func makeDisk(ctx context.Context, fresh disk.Disk, sizeMB int) error {
	if err := fresh.Make(ctx, sizeMB); err != nil {
		return err
	}
	if err := fresh.Mount(); err != nil {
		return err
	}
	return errors.Join(content.Tree(fresh.Root()).Make(), fresh.Unmount())
}

func notFound(idOrName string) error {
	return apierr.New(apierr.NotFound, "volume %.128q was not found; `cubby volume list` shows those that exist", idOrName)
}

// Get finds a project's volume by its id or its name.
func (m *Manager) Get(ctx context.Context, project, idOrName string) (model.Volume, error) {
	if !isValidName(idOrName) {
		return model.Volume{}, notFound(idOrName)
	}
	record, err := m.store.Volume(ctx, project, idOrName)
	if errors.Is(err, db.ErrNotFound) {
		return record, notFound(idOrName)
	}
	return record, err
}

// Delete removes a volume and all that is in it, unless a sandbox has it.
func (m *Manager) Delete(ctx context.Context, project, idOrName string) error {
	record, err := m.Get(ctx, project, idOrName)
	if err != nil {
		return err
	}
	// A node that is down removes the disk when it is back.
	if m.cluster != nil && record.Node != "" && record.Node != m.cluster.NodeID && m.cluster.Alive(ctx, record.Node) == nil {
		return &apierr.NotOwnerError{Node: record.Node}
	}
	if !m.deleting.TryRLock() {
		return apierr.New(apierr.Unavailable, "volume %s cannot be deleted during a backup; try again after it", record.Name)
	}
	defer m.deleting.RUnlock()
	if err := m.store.DeleteVolume(ctx, record); err != nil {
		return err
	}
	if m.cluster != nil {
		m.cluster.Remote.Release(record.OffloadedAs)
	}
	deleted, err := m.mount(record.ID)
	if err != nil {
		return nil // The server is stopping, and the next one removes the disk.
	}
	deleted.end(func() { m.discard(record.ID) })
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.mounts, record.ID)
	return nil
}

// PinAll refuses every Delete until release is called.
func (m *Manager) PinAll() (release func()) {
	m.deleting.Lock()
	return m.deleting.Unlock
}

func (m *Manager) mount(id string) (*mount, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, errStopping
	}
	if m.mounts[id] == nil {
		m.mounts[id] = &mount{disk: m.disk(id)}
	}
	return m.mounts[id], nil
}
