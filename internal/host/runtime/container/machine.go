package container

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/idmap"
	"cubby/internal/model"
	"cubby/internal/storage/blockdev"
	"cubby/internal/util/apierr"
	"cubby/internal/util/footprint"
	"cubby/internal/util/layer"
)

var errNoMemory = apierr.New(apierr.Invalid, "the runtime %s cannot keep memory on disk: its snapshots hold files only", model.Container)

type machine struct {
	*hostenv.Env
	ids idmap.Range
	// shares wait for Place.
	shares runtime.Shares

	disk    *blockdev.Thin
	poller  *blockdev.Poller
	standby *standby
	// stopGuard returns once the disk's guard can no longer freeze the container.
	stopGuard func()
	lacksRoom atomic.Bool

	// mu guards the reasons to be frozen.
	mu         sync.Mutex
	holders    int
	halted     bool
	unsafeDisk bool
}

func (m *machine) watch() error {
	if m.Watch() != nil {
		return errors.New(m.Cause())
	}
	if err := m.guardDisk(); err != nil {
		return err
	}
	go m.GuardMemory(m.stopLargest)
	return nil
}

func (m *machine) Destroy() error {
	m.stopGuard()
	err := m.Env.Destroy()
	m.closeDisk()
	if err == nil {
		m.standby.forget(m.Dir)
	}
	return err
}

func (m *machine) Abandon() {
	m.stopGuard()
	m.Env.Abandon()
	m.closeDisk()
}

func (m *machine) Cause() string {
	return cmp.Or(hostenv.FirstLine(m.Console), m.LimitHit(), "its first process was stopped")
}

func (m *machine) SetHalted(halted bool) { m.adjustFreezer(func() { m.halted = halted }) }

func (m *machine) adjustFreezer(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	held := m.halted || m.holders > 0
	if markHeld(m.Dir, held); held || m.unsafeDisk {
		// It fails only if the machine is gone.
		_ = m.Cgroup.BeginFreeze()
	} else {
		m.Cgroup.Thaw()
	}
}

// hold returns once no process can run, until release is called.
func (m *machine) hold(ctx context.Context) (release func(), err error) {
	m.adjustFreezer(func() { m.holders++ })
	release = sync.OnceFunc(func() { m.adjustFreezer(func() { m.holders-- }) })
	if err := m.Cgroup.Freeze(ctx); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// Save reads the disk through the host's kernel, which alone has written its blocks.
func (m *machine) Save(ctx context.Context, saving runtime.SaveTarget) (func(), error) {
	if saving.Memory != "" {
		return nil, errNoMemory
	}
	resume, err := m.hold(ctx)
	if err != nil {
		return nil, err
	}
	if err := m.writeFiles(ctx, saving); err != nil {
		resume()
		return nil, err
	}
	return resume, nil
}

func (m *machine) writeFiles(ctx context.Context, saving runtime.SaveTarget) error {
	upper, err := m.disk.OpenFolder(layer.UpperDir)
	if err != nil {
		return err
	}
	defer upper.Close()
	return layer.Write(ctx, saving.Files, upper, m.MaxFileBytes())
}

// stopLargest signals each process by its handle: a group's number on the host could come to mean another.
func (m *machine) stopLargest(ctx context.Context, bytes int64) (groups []int32, kill func(), err error) {
	release, err := m.hold(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer release()
	processes, err := m.Cgroup.OpenProcesses()
	sizes, members := map[int32]int64{}, map[*cgroup.Process]int32{}
	for pid, process := range processes {
		if group, size, ok := footprint.Of(pid); ok {
			sizes[group] += size
			members[process] = group
		}
	}
	groups = footprint.Largest(sizes, bytes)
	var doomed []*cgroup.Process
	for _, process := range processes {
		if slices.Contains(groups, members[process]) {
			process.Signal(unix.SIGSTOP)
			doomed = append(doomed, process)
		} else {
			process.Close()
		}
	}
	return groups, func() {
		for _, process := range doomed {
			process.Signal(unix.SIGKILL)
			process.Close()
		}
	}, err
}

func (m *machine) KillLargest(ctx context.Context, bytes int64, hear runtime.MemoryKill) error {
	return hostenv.StopLargest(m.stopLargest).KillLargest(ctx, bytes, hear)
}
