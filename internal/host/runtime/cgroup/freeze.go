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
func (g Group) BeginFreeze() error { return g.setFreezer(g.byVersion("FROZEN", "1")) }

func (g Group) setFreezer(state string) error {
	return g.write(freezer, g.byVersion("freezer.state", "cgroup.freeze"), state)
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
	if g.CheckFreezer() == nil {
		_ = g.setFreezer(g.byVersion("THAWED", "0"))
	}
}
