// Package gvisor runs each machine on a gVisor kernel of its own.
package gvisor

import (
	"context"
	"os"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
)

// Runtime implements runtime.Runtime.
type Runtime struct {
	stateDir *hostenv.StateDir
	highFD   *os.File
}

// Open returns a runtime that keeps its machines in stateDir.
func Open(stateDir *hostenv.StateDir) (*Runtime, error) {
	highFD, err := GrowDescriptorTable()
	return &Runtime{stateDir, highFD}, err
}

func (r *Runtime) Capabilities() runtime.Capabilities {
	return runtime.Capabilities{MemorySnapshots: true}
}

// Check implements runtime.Runtime. A server does not start on a host that cannot run gVisor.
func (r *Runtime) Check(context.Context) error { return nil }

func (r *Runtime) Prepare(context.Context) error { return nil }

func (r *Runtime) Adopt(id string) (runtime.Machine, error) {
	found, err := r.stateDir.Reopen(id)
	if err != nil {
		return nil, err
	}
	m := &machine{Env: found}
	if err := m.watch(); err != nil {
		m.Abandon()
		return nil, err
	}
	m.SetHalted(false)
	return m, nil
}

// Close leaves the machines running.
func (r *Runtime) Close() error { return r.highFD.Close() }
