package blockdev

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/util/headroom"
	"cubby/internal/util/wait"
)

const (
	// The host is polled more often than the disks, each of which costs a system call.
	// A writer at 2 GB/s needs longer than diskInterval to cross minMargin.
	hostInterval, diskInterval = 10 * time.Millisecond, 25 * time.Millisecond
	// spaceStep is the least change in the host's free space that counts, until measurementTTL has passed.
	spaceStep      = 8 << 20
	measurementTTL = 5 * time.Second
)

// measurement is the input of the last Grow.
type measurement struct {
	counts counts
	taken  time.Time
}

type counts struct{ freeBlocks, freeInodes, hostSteps int64 }

func countsOf(own, host *unix.Statfs_t) counts {
	// Space beyond what the disk could take makes no difference to it.
	hostFree := min(int64(host.Bavail)*host.Bsize, int64(own.Bfree)*BlockBytes+headroom.Bytes)
	return counts{int64(own.Bfree), int64(own.Ffree), hostFree / spaceStep}
}

func statFS(file *os.File, stat *unix.Statfs_t) error {
	return os.NewSyscallError("fstatfs", unix.Fstatfs(int(file.Fd()), stat))
}

// Poller signals when thin disks, whose images share a file system, are due for Grow. Its zero value is ready.
type Poller struct {
	mu      sync.Mutex
	disks   map[*Thin]wait.Signal
	running bool
	// These are from the last poll of the disks.
	polled    time.Time
	hostSteps int64
}

// Add polls a disk until Remove, which must come before the disk's Close.
func (p *Poller) Add(d *Thin) (due <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.running {
		p.disks, p.running = map[*Thin]wait.Signal{}, true
		go func() {
			for p.poll(time.Now()) {
				time.Sleep(hostInterval)
			}
		}()
	}
	p.disks[d] = wait.NewSignal()
	return p.disks[d]
}

func (p *Poller) Remove(d *Thin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.disks, d)
}

func (p *Poller) poll(now time.Time) (more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var own, host unix.Statfs_t
	var hostErr error
	for d := range p.disks {
		hostErr = statFS(d.image, &host)
		break
	}
	p.running = len(p.disks) > 0
	hostSteps := int64(host.Bavail) * host.Bsize / spaceStep
	if hostSteps >= p.hostSteps && now.Sub(p.polled) < diskInterval {
		return p.running
	}
	p.polled, p.hostSteps = now, hostSteps
	for d, due := range p.disks {
		err, last := errors.Join(hostErr, statFS(d.root, &own)), d.last.Load()
		if err != nil || last == nil || last.counts != countsOf(&own, &host) || now.Sub(last.taken) > measurementTTL {
			due.Notify()
		}
	}
	return p.running
}
