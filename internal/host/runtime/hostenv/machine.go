package hostenv

import (
	"context"
	"errors"
	"time"

	"cubby/internal/host/runtime"
)

// This file has the default methods of runtime.Machine. A runtime overrides those that differ.

func (e *Env) Link() runtime.Link { return e.link }

func (e *Env) Done() <-chan struct{} { return e.Alive.Done() }

func (e *Env) Promote() error { return e.Cgroup.SetBackground(false) }

func (e *Env) CPUTime() (time.Duration, error) { return e.Cgroup.CPUTime() }

func (e *Env) Usage() (runtime.Usage, error) {
	memory, err := e.Cgroup.Memory()
	return runtime.Usage{Memory: memory.Pinned, Cache: memory.Cache}, err
}

func (e *Env) OnMemoryKill(notify runtime.MemoryKill) { e.onMemoryKill.Store(&notify) }

// Place implements runtime.Machine, for a runtime whose agent may mount.
func (e *Env) Place(map[string]string) error { return nil }

// Flush implements runtime.Machine, for a runtime without LateWrites.
func (e *Env) Flush() error { return nil }

// HasLostWrites implements runtime.Machine, for a runtime without LateWrites.
func (e *Env) HasLostWrites() bool { return false }

// IsDiskFull implements runtime.Machine, for a runtime without LateWrites.
func (e *Env) IsDiskFull() bool { return false }

// SaveCost implements runtime.Machine, for a runtime that streams its state.
func (e *Env) SaveCost(bool) int64 { return 0 }

func (e *Env) IsEmulated() bool { return false }

// KillLargest implements runtime.Machine, for a runtime with no OOM watcher on the host.
func (e *Env) KillLargest(context.Context, int64, runtime.MemoryKill) error {
	return errors.ErrUnsupported
}

func (e *Env) HasReservedDisk() bool { return e.Reserved }
