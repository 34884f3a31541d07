package microvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/microvm/vmm"
	"cubby/internal/util/headroom"
)

// When the host has no space for a write, the VMM stops the machine and keeps the write pending. That is a stall.

const stallInterval = 500 * time.Millisecond

var errStalled = fmt.Errorf("the machine is stopped until the host's disk has room: %w", syscall.ENOSPC)

func (m *machine) IsDiskFull() bool { return m.stalled.Load() }

func (m *machine) watchForStalls() {
	for ; m.Alive.Err() == nil; m.Sleep(2 * stallInterval) {
		if m.checkStall() || !m.clockBehind.Load() {
			continue
		}
		select {
		case m.saving <- struct{}{}:
			go m.resume()
		default:
			// Whoever holds the lock sets the clock before releasing it.
		}
	}
}

// checkStall continues a stalled machine if there is space, and reports whether it is still stalled.
func (m *machine) checkStall() bool {
	// The VMM serves one connection at a time, so no save can come between
	// IsStalled and Continue. After a failure, the next call retries.
	_ = m.control(m.Alive, func(control vmm.Control) error {
		stalled, err := control.IsStalled()
		if err != nil {
			return err
		}
		if stalled && m.hostHasSpace() {
			err = control.Continue()
			stalled = err != nil
			m.clockBehind.Store(true)
		}
		m.stalled.Store(stalled)
		return err
	})
	return m.stalled.Load()
}

func (m *machine) hostHasSpace() bool {
	dir, err := os.Open(m.Dir)
	if err != nil {
		return false
	}
	defer dir.Close()
	return headroom.Guard(dir).Expect(0) == nil
}

// unlessStalled runs work that needs a running machine, and cancels it if the machine ends or, with errStalled, stalls.
func (m *machine) unlessStalled(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := hostenv.UntilFull(ctx, m.checkStall, stallInterval, errStalled)
	defer cancel()
	defer context.AfterFunc(m.Alive, cancel)()
	err := work(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return errStalled
	}
	return err
}
