package container

import (
	"cmp"
	"context"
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

var errNoMemory = apierr.New(apierr.Invalid, "the runtime %s cannot keep memory on disk: its snapshots hold files only",
	model.Container)

type machine struct {
	*hostenv.Env
	ids idmap.Range
	// shares are mounted later, by Place.
	shares runtime.Shares

	disk     *blockdev.Thin
	poller   *blockdev.Poller
	watchdog *watchdog
	// stopDiskWatcher returns once the disk watcher can no longer freeze the container.
	stopDiskWatcher func()
	lacksSpace      atomic.Bool

	// mu guards the fields below, each of which is a reason to keep the container frozen.
	mu         sync.Mutex
	freezes    int
	halted     bool
	unsafeDisk bool
}

func (m *machine) watch() error {
	if err := m.Watch(m.Cause); err != nil {
		return err
	}
	if err := m.watchDisk(); err != nil {
		return err
	}
	m.StopLargest = m.stopLargest
	go m.WatchMemory(m.ReadMemory)
	return nil
}

func (m *machine) Destroy() error {
	m.stopDiskWatcher()
	err := m.Env.Destroy()
	m.closeDisk()
	if err == nil {
		m.watchdog.remove(m.Dir)
	}
	return err
}

func (m *machine) Abandon() {
	m.stopDiskWatcher()
	m.Env.Abandon()
	m.closeDisk()
}

func (m *machine) Cause() string {
	return cmp.Or(hostenv.FirstLine(m.Console), m.LimitHit(), "its first process was stopped")
}

func (m *machine) SetHalted(halted bool) { m.adjustFreezer(func() { m.halted = halted }) }

// adjustFreezer applies change under m.mu, and then freezes or thaws the container to match.
func (m *machine) adjustFreezer(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	held := m.halted || m.freezes > 0
	markHeld(m.Dir, held)
	if held || m.unsafeDisk {
		// It fails only if the machine is gone.
		_ = m.Cgroup.BeginFreeze()
	} else {
		m.Cgroup.Thaw()
	}
}

// freeze returns once no process can run. The container stays frozen until release is called.
func (m *machine) freeze(ctx context.Context) (release func(), err error) {
	m.adjustFreezer(func() { m.freezes++ })
	release = sync.OnceFunc(func() { m.adjustFreezer(func() { m.freezes-- }) })
	if err := m.Cgroup.Freeze(ctx); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// Save reads the disk through the host's kernel, which is safe because nothing else has written its blocks.
func (m *machine) Save(ctx context.Context, target model.SaveTarget) (func(), error) {
	if target.Memory != "" {
		return nil, errNoMemory
	}
	resume, err := m.freeze(ctx)
	if err != nil {
		return nil, err
	}
	upper, err := m.disk.OpenFolder(layer.UpperDir)
	if err == nil {
		err = layer.Write(ctx, target.Files, upper, m.MaxFileBytes())
		upper.Close()
	}
	if err != nil {
		resume()
		return nil, err
	}
	return resume, nil
}

// stopLargest signals each process through its pidfd, since the host could reuse a process group's id.
func (m *machine) stopLargest(ctx context.Context, bytes int64) (groups []int32, kill func(), err error) {
	release, err := m.freeze(ctx)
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
	var victims []*cgroup.Process
	for _, process := range processes {
		if slices.Contains(groups, members[process]) {
			process.Signal(unix.SIGSTOP)
			victims = append(victims, process)
		} else {
			process.Close()
		}
	}
	return groups, func() {
		for _, process := range victims {
			process.Signal(unix.SIGKILL)
			process.Close()
		}
	}, err
}
