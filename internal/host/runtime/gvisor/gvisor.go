// Package gvisor runs each machine on a gVisor kernel of its own.
package gvisor

import (
	"context"
	"os"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
)

// Name is how users choose this runtime.
const Name = model.GVisor

// Runtime implements runtime.Runtime.
type Runtime struct {
	yard   *hostenv.StateDir
	highFD *os.File
}

// Open returns a runtime that keeps its machines in the yard.
func Open(yard *hostenv.StateDir) (*Runtime, error) {
	highFD, err := GrowDescriptorTable()
	return &Runtime{yard, highFD}, err
}

// Name implements runtime.Runtime.
func (r *Runtime) Name() string { return Name }

// Capabilities implements runtime.Runtime.
func (r *Runtime) Capabilities() runtime.Capabilities {
	return runtime.Capabilities{MemorySnapshots: true}
}

// Check implements runtime.Runtime. A server does not start on a host that cannot run gVisor.
func (r *Runtime) Check(context.Context) error { return nil }

// Prepare implements runtime.Runtime.
func (r *Runtime) Prepare(context.Context) error { return nil }

// Adopt implements runtime.Runtime.
func (r *Runtime) Adopt(id string) (runtime.Machine, error) {
	found, err := r.yard.Reclaim(id)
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

// Close leaves the machines as they are.
func (r *Runtime) Close() error { return r.highFD.Close() }
