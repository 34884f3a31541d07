package gvisor

import (
	"cmp"
	"context"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"cubby/internal/host/runtime/hostenv"
)

// exitTime is enough for killed processes to release their objects in gVisor's heap.
const exitTime = 500 * time.Millisecond

type machine struct {
	*hostenv.Env
	// program is the Binary, or a smaller program of the same build.
	program string
	// kernel is nil for a machine that a driver or an earlier server has started.
	kernel     Kernel
	needsGofer bool
	// agentImage belongs to the Runtime, and is needed only for the start.
	agentImage *os.File
	heap       heapBudget
	statusPath atomic.Value
	// pastDiskRetries is Status.DiskRetries when it was last seen not to be rising.
	pastDiskRetries atomic.Uint32

	clones *clones
	// Each is nil unless the machine is counted in clones.
	leaveClones, leaveCopy func()
	// copyBytes is 0 unless the machine shares pages.
	copyBytes int64
	copyKey   string
}

func (m *machine) watch(mayShare bool) error {
	if err := m.Watch(m.Cause); err != nil {
		return err
	}
	if mayShare {
		m.findCopy()
	}
	go m.lowerLimit(0)
	m.StopLargest = m.stopLargest
	go m.WatchMemory(m.gauge)
	return nil
}

func (m *machine) Destroy() error {
	defer m.closeKernel()
	return m.Env.Destroy()
}

func (m *machine) Abandon() {
	m.closeKernel()
	m.Env.Abandon()
}

func (m *machine) closeKernel() {
	if m.kernel != nil {
		m.kernel.Close()
	}
	if m.leaveClones != nil {
		m.leaveClones()
	}
	if m.leaveCopy != nil {
		m.leaveCopy()
	}
}

func (m *machine) stopLargest(ctx context.Context, bytes int64) (groups []int32, kill func(), err error) {
	release, err := runDriver(ctx, m.driver(VerbOOMKill, OOMKillRequest{Bytes: bytes}), &groups)
	return groups, func() {
		release()
		time.AfterFunc(exitTime, func() { m.Main.Signal(TrimSignal) })
	}, err
}

func (m *machine) Cause() string {
	return cmp.Or(m.LimitHit(), m.errorOutput(), "its kernel was stopped")
}

// errorOutput returns what gVisor, the driver or the agent printed before failing.
func (m *machine) errorOutput() string {
	printed := []string{hostenv.FirstLine(m.Console)}
	if log, err := os.Open(m.Path(LogFile)); err == nil {
		defer log.Close()
		printed = append(printed, hostenv.FirstLine(log))
	}
	return strings.Trim(strings.Join(printed, "; "), "; ")
}
