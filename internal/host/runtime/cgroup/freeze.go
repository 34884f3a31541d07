package cgroup

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// freezer is the one controller that a host may lack: only containers need it.
const freezer = "freezer"

// CheckFreezer returns an error if the group cannot be frozen.
func (g Group) CheckFreezer() error {
	if g.Dirs[freezer] == "" {
		return errors.New("the freezer cgroup controller is not mounted: mount it beneath /sys/fs/cgroup")
	}
	return nil
}

// BeginFreeze starts freezing the group's processes, and does not wait for them.
func (g Group) BeginFreeze() error {
	if g.Unified {
		return g.write(freezer, "cgroup.freeze", 1)
	}
	return g.write(freezer, "freezer.state", "FROZEN")
}

// Freeze returns once no process of the group can run. The caller must call Thaw, even after an error.
func (g Group) Freeze(ctx context.Context) error {
	for delay := 100 * time.Microsecond; ; delay = min(2*delay, 50*time.Millisecond) {
		// Cgroup v1 may miss a process that is forking, unless the freeze is repeated.
		err := errors.Join(context.Cause(ctx), g.BeginFreeze())
		if err != nil {
			return fmt.Errorf("freezing the processes: %w", err)
		}
		if g.isFrozen() {
			return nil
		}
		time.Sleep(delay)
	}
}

func (g Group) isFrozen() bool {
	if g.Unified {
		events, _ := g.counters(freezer, "cgroup.events")
		return events["frozen"] == 1
	}
	state, _ := g.read(freezer, "freezer.state")
	return state == "FROZEN"
}

// Thaw unfreezes the group. Errors are ignored: they only mean that the group is gone.
func (g Group) Thaw() {
	switch {
	case g.CheckFreezer() != nil:
	case g.Unified:
		_ = g.write(freezer, "cgroup.freeze", 0)
	default:
		_ = g.write(freezer, "freezer.state", "THAWED")
	}
}
