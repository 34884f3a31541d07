package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	goruntime "runtime"
	"slices"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/host/capacity"
	"cubby/internal/proto/controlpb"
	"cubby/internal/util/metrics"
	"cubby/internal/util/wait"
)

// When the host's memory runs short, its kernel would kill a whole sandbox. So the manager
// acts first: it drops spare machines, then saves the least active sandboxes to disk, and
// only then kills a command. If the rest grow faster than that, they are halted meanwhile.

const (
	// fillRate is the most that one CPU is taken to allocate in a second.
	fillRate = 2 << 30

	shortestLook = 10 * time.Millisecond
	longestLook  = time.Second
	// afterRelief keeps a shortage that nothing can end from taking the CPU too.
	afterRelief = 250 * time.Millisecond
	// changeTimeout is how long a kill is put off for a sandbox whose lock is held, and which may then be saved.
	changeTimeout = 10 * time.Second
	// settleTimeout is how long killed processes get to give their memory back.
	settleTimeout = 2 * time.Second
)

// hostMemory is how the host stood at the last look.
type hostMemory struct {
	free int64
	// saving is lent to saves, and comes back by itself.
	saving int64
	capacity.Watermarks
}

func (h hostMemory) isShort() bool    { return h.free < h.Low }
func (h hostMemory) isCritical() bool { return h.free < h.Critical }

// measureMemory keeps the last figures if it cannot get new ones.
func (m *Manager) measureMemory() hostMemory {
	if room, err := m.Capacity.Room(); err == nil {
		m.memory.Store(&hostMemory{room.Free.Memory, room.Saving, capacity.WatermarksOf(room.Total.Memory)})
	}
	return *m.memory.Load()
}

// watchMemory looks as often as it must to see a watermark passed. It never waits for the relief.
func (m *Manager) watchMemory() {
	defer m.haltForMemory(false)
	var relieving atomic.Bool
	var last hostMemory
	var lastRelief time.Time
	for halted := false; ; {
		host := m.measureMemory()
		if host.isCritical() {
			m.pending.abort(host)
		}
		isDue := time.Since(lastRelief) > afterRelief || host.isCritical() && !last.isCritical()
		if host.isShort() && isDue && relieving.CompareAndSwap(false, true) {
			m.background(func() {
				defer relieving.Store(false)
				m.relieve()
			})
		}
		if relieving.Load() {
			lastRelief = time.Now()
		}
		// Repeated while it holds, for the machines that have come up since.
		if halt := relieving.Load() && host.isCritical(); halt || halted {
			m.haltForMemory(halt)
			halted = halt
		}
		last = host
		seconds := float64(host.free-host.Low) / float64(fillRate*int64(goruntime.NumCPU()))
		if wait.For(m.ctx, min(max(time.Duration(seconds*float64(time.Second)), shortestLook), longestLook)) != nil {
			return
		}
	}
}

// relieve takes the mildest step that is left, until the host has room or no step would help.
// It does not queue for roomLock, since machines may be halted until it is done.
func (m *Manager) relieve() {
	for progress := time.Now(); m.ctx.Err() == nil; {
		host := m.measureMemory()
		if !host.isShort() {
			return
		}
		if m.evictSpare() {
			metrics.HostMemoryAction("evict")
			continue
		}
		all, changing := m.occupants()
		switch victims := victimsOfShortage(all, host.free, host.Watermarks); {
		case len(victims) > 0:
			m.swapOut(victims)
			progress = time.Now()
		case !host.isCritical():
			return
		case host.saving > 0 && host.ForSaves(host.free) > 0, changing && time.Since(progress) < changeTimeout:
			_ = wait.For(m.ctx, 5*shortestLook)
		case !m.sacrifice(all):
			return
		}
	}
}

// sacrifice kills the largest command of the largest machine. If that frees nothing, the
// sandbox is saved with its files alone. It reports whether there was anything left to try.
func (m *Manager) sacrifice(all []occupant) bool {
	victim, found := largest(slices.DeleteFunc(all, func(each occupant) bool { return time.Now().Before(each.machine.sparedUntil) }))
	if !found {
		return false
	}
	if !m.killLargest(victim) && (victim.running == nil || !m.swapOutFiles(victim.running)) {
		victim.machine.sparedUntil = time.Now().Add(retryInterval)
	}
	return true
}

// killLargest reports whether that gave memory back.
func (m *Manager) killLargest(victim occupant) bool {
	c := victim.machine
	defer c.liftMemoryHalt()()
	killed := false
	err := c.KillLargest(m.ctx, 1, func(groups []int32) {
		killed = true
		c.ranOutOfMemory.Store(true)
		metrics.HostMemoryAction("kill")
		ctx, cancel := context.WithTimeout(m.ctx, tellTimeout)
		defer cancel()
		// If the agent does not answer, they are killed all the same.
		_, _ = c.agent.Control.KillForHost(ctx, connect.NewRequest(&controlpb.KillForHostRequest{ProcessGroups: groups}))
		if running := victim.running; running != nil {
			message := fmt.Sprintf("The host is out of memory, and no sandbox could be saved to make room: killed process groups %v", groups)
			m.background(func() { m.report(running.record(), "memory_kill", message) })
		}
	})
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		slog.Warn("cannot kill a command for the host's memory", "machine", c.id, "error", err)
	}
	for end := time.Now().Add(settleTimeout); killed && time.Now().Before(end) && wait.For(m.ctx, shortestLook) == nil; {
		if usage, err := c.Usage(); err != nil || usage.Memory < victim.memory-worthKilling/8 {
			// The rest of a large process is on its way back.
			m.awaitSettled(c)
			return true
		}
	}
	return false
}

// awaitSettled returns once a machine's memory has stopped changing much, or after settleTimeout.
func (m *Manager) awaitSettled(c *machine) {
	before, _ := c.Usage()
	for end := time.Now().Add(settleTimeout); time.Now().Before(end) && wait.For(m.ctx, 10*shortestLook) == nil; {
		after, _ := c.Usage()
		if change := after.Memory - before.Memory; max(change, -change) < 4<<20 {
			return
		}
		before = after
	}
}
