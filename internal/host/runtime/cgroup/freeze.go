package cgroup

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// freezer is the one controller that a host may lack: only containers need it.
const freezer = "freezer"

// CheckFreezer says why the group cannot be frozen, if it cannot.
func (g Group) CheckFreezer() error {
	if g.Dirs[freezer] == "" {
		return errors.New("the freezer cgroup controller is not mounted: mount it beneath /sys/fs/cgroup")
	}
	return nil
}

// BeginFreeze tells the group's processes to stand still, and does not wait for them.
func (g Group) BeginFreeze() error {
	if g.Unified {
		return g.write(freezer, "cgroup.freeze", 1)
	}
	return g.write(freezer, "freezer.state", "FROZEN")
}

// Freeze returns once no process of the group can run. The caller thaws it, also after an error.
func (g Group) Freeze(ctx context.Context) error {
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		// v1 may miss a process that is forking, unless it is asked again.
		err := errors.Join(context.Cause(ctx), g.BeginFreeze())
		if err != nil {
			return fmt.Errorf("freezing the processes: %w", err)
		}
		if g.isFrozen() {
			return nil
		}
		time.Sleep(pause)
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

// Thaw lets the group go on. It can fail only if the group is gone.
func (g Group) Thaw() {
	switch {
	case g.CheckFreezer() != nil:
	case g.Unified:
		_ = g.write(freezer, "cgroup.freeze", 0)
	default:
		_ = g.write(freezer, "freezer.state", "THAWED")
	}
}
