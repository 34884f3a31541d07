package machine

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/storage/blockdev"
	"cubby/internal/util/apierr"
	"cubby/internal/util/headroom"
	"cubby/internal/util/metrics"
)

// admissionTimeout keeps one stuck start or save from holding up all others for good.
const admissionTimeout = time.Minute

var errAdmissionTimeout = apierr.New(apierr.Unavailable,
	"no room for another sandbox: starts and saves under way have held the host's last room for %s; try again",
	admissionTimeout).WithCode(capacity.Code)

// need is what a machine made from a spec asks of the host.
func (h *Host) need(spec model.MachineSpec) capacity.Need {
	lateWrites := h.config.Runtimes.Capabilities(spec.Runtime).LateWrites
	need := capacity.Need{Size: spec.Size, WholeDisk: h.config.ReserveDisks && lateWrites}
	saved := spec.Snapshot
	if saved.HasMemory() {
		need.Upfront.Memory = cmp.Or(saved.MemoryBytes, min(saved.Bytes, spec.Size.MemoryBytes()))
	}
	need.Upfront.Disk = max(saved.Bytes-need.Upfront.Memory, 0)
	if spec.Runtime == model.Container {
		need.Upfront.Disk += blockdev.ThinIdleBytes
	}
	need.Upfront.Disk = min(need.Upfront.Disk, spec.Size.DiskBytes())
	return need
}

// admit reserves capacity for a machine. Idle machines give way to clients, and pools never take the last room.
func (h *Host) admit(ctx context.Context, need capacity.Need, purpose Purpose) (ticket capacity.Ticket, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, admissionTimeout, errAdmissionTimeout)
	defer cancel()
	try := func() error {
		return h.retryAfterTeardowns(ctx, func() (err error) {
			ticket, err = h.config.Capacity.Admit(ctx, need, purpose)
			return err
		})
	}
	mayDisplace := isIdle
	switch purpose {
	case ForPool:
		err = try()
		return ticket, err
	case capacity.ForTraffic:
		mayDisplace = hadTimeSlice
	case capacity.ForBackgroundResume:
		mayDisplace = nobody
	}
	freeMemory := func(bytes int64) bool { return ctx.Err() == nil && h.reclaimer.makeRoom(bytes, mayDisplace) }
	err = h.reclaimer.admitInOrder(ctx, func() error {
		err := h.reclaimer.retryWithRoom(try, freeMemory)
		// A sandbox that ran here before must not be locked out by the margin alone.
		lacked := capacity.MemoryLacked(err)
		if lacked > 0 && need.Upfront.Memory > 0 && purpose != capacity.ForFiles && h.memoryInUse() < lacked {
			purpose = capacity.ForSoleUse
			err = h.reclaimer.retryWithRoom(try, freeMemory)
		}
		return err
	})
	if lacksRoom(err) {
		metrics.CapacityRefused()
	}
	return ticket, err
}

func (h *Host) memoryInUse() (bytes int64) {
	for _, m := range h.inUse() {
		usage, _ := m.Usage() // A machine that is gone holds none.
		bytes += usage.Memory
	}
	return bytes
}

// FitsInBackground reports whether the host, when last measured, had the memory for a ForBackgroundResume of a spec.
func (h *Host) FitsInBackground(spec model.MachineSpec) bool {
	memory := h.reclaimer.lastMeasured.Load()
	return h.config.Capacity.FreeMemoryWanted(h.need(spec), capacity.ForBackgroundResume, memory.Watermarks) <= memory.free
}

// HasDiskToSpare reports whether a save of that many bytes would leave twice the disk that a start from a spec needs.
func (h *Host) HasDiskToSpare(spec model.MachineSpec, bytes int64) bool {
	room, err := h.config.Capacity.Room()
	return err == nil && room.Free.Disk-bytes >= 2*(headroom.Bytes+h.config.Capacity.Share(h.need(spec)).Disk)
}

// MemoryShare is how many bytes of the host's memory a machine made from a spec is expected to use.
func (h *Host) MemoryShare(spec model.MachineSpec) int64 {
	return h.config.Capacity.Share(h.need(spec)).Memory
}

// limiter bounds how many starts or saves run at once, so that a burst does not make every one of them slow.
type limiter struct {
	slots *semaphore.Weighted
	held  *atomic.Int64
	// After maxHold a slot is released while its operation continues, so that a slow guest cannot starve others.
	maxHold time.Duration
}

func newLimiter(slots int, maxHold time.Duration) limiter {
	return limiter{semaphore.NewWeighted(int64(slots)), new(atomic.Int64), maxHold}
}

func (l limiter) acquire(ctx context.Context) (release func(), err error) {
	if err := l.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	l.held.Add(1)
	free := sync.OnceFunc(func() { l.held.Add(-1); l.slots.Release(1) })
	overdue := time.AfterFunc(l.maxHold, free)
	return func() { overdue.Stop(); free() }, nil
}
