package fake

import (
	"context"
	"slices"
	"sync/atomic"

	"cubby/internal/proto/controlpb/controlpbconnect"
)

// Op names something that a test can intercept or count. For a request to the agent it is the
// URL's path, so any procedure will do: Op(jobpbconnect.JobsStartProcedure), Op("/files").
type Op string

// The runtime's operations, and the commonest requests to the agent.
const (
	Boot       Op = "boot"
	Restore    Op = "restore"
	SaveMemory Op = "save memory"
	SaveFiles  Op = "save files"
	Destroy    Op = "destroy"
	Init       Op = controlpbconnect.ControlInitProcedure
	Idle       Op = controlpbconnect.ControlIdleProcedure
	Health     Op = "/health"
	Layer      Op = "/layer"
)

type hook struct {
	op  Op
	run func(context.Context, *Machine) error
}

// Intercept calls run before each op, until remove is called. An error fails the op. The machine is nil for a start.
func (h *Host) Intercept(op Op, run func(context.Context, *Machine) error) (remove func()) {
	added := &hook{op, run}
	h.update(func() { h.hooks = append(h.hooks, added) })
	return func() {
		h.update(func() { h.hooks = slices.DeleteFunc(h.hooks, func(each *hook) bool { return each == added }) })
	}
}

// Fail makes each op fail, until stop is called.
func (h *Host) Fail(op Op, err error) (stop func()) {
	return h.Intercept(op, func(context.Context, *Machine) error { return err })
}

func (h *Host) FailOnce(op Op, err error) {
	var failed atomic.Bool
	h.Intercept(op, func(context.Context, *Machine) error {
		if failed.Swap(true) {
			return nil
		}
		return err
	})
}

// Block makes each op wait until release is called, or until its context ends.
func (h *Host) Block(op Op) (release func()) {
	released := false
	h.Intercept(op, func(ctx context.Context, _ *Machine) error { return h.await(ctx, func() bool { return released }) })
	return func() { h.update(func() { released = true }) }
}

// Calls counts the attempts at an op so far.
func (h *Host) Calls(op Op) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.calls[op]
}

func (h *Host) runHooks(ctx context.Context, op Op, m *Machine) error {
	h.mu.Lock()
	h.calls[op]++
	hooks := slices.Clone(h.hooks)
	h.mu.Unlock()
	for _, each := range hooks {
		if each.op != op {
			continue
		}
		if err := each.run(ctx, m); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
