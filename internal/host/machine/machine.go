package machine

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/proto/controlpb"
	"cubby/internal/storage/volume"
)

const (
	// agentTimeout bounds each RPC to an agent, which the guest can stall.
	agentTimeout = 30 * time.Second
	// notifyTimeout bounds the RPCs whose answer the host can do without.
	notifyTimeout = 5 * time.Second
	// startTimeout need not cover loading a large memory, which goes on after the start.
	startTimeout = 5 * time.Minute
	// diskTimeout bounds writing or reading a sandbox's whole state.
	diskTimeout = 30 * time.Minute
)

// Machine is a runtime's machine, with the resources that the host holds for it.
// Call Remove, and not the runtime's Destroy, to be rid of it.
type Machine struct {
	runtime.Machine
	// Binary is the digest of the Cubby binary that drives the machine and is its agent.
	ID, Binary string
	Agent      *agentclient.Client
	// These keep a sandbox's log from getting the same news of one machine again.
	ReportedLostWrites, ReportedFullDisk atomic.Bool

	host *Host
	kind spareKey
	// cpuFeatures is what the machine's memory needs of a CPU.
	cpuFeatures string
	// proxy carries the machine's outbound traffic. It is nil while the machine has no network.
	proxy atomic.Pointer[Proxy]
	// staleConnections is true from a restore until the agent has been told of it.
	staleConnections bool
	volumes          []*volume.Lease
	// unregister releases the machine's capacity, volumes and pins.
	unregister func()

	// inUse is set for good once a sandbox or a build step has had the machine.
	inUse       atomic.Bool
	isBuildStep bool
	owner       atomic.Pointer[Owner]
	oomKilled   atomic.Bool
	halts       halts
	reclaim     reclaimState
}

func (m *Machine) SetOwner(owner Owner) {
	m.OnMemoryKill(func(groups []int32) {
		m.oomKilled.Store(true)
		owner.HandleOOMKill(groups)
	})
	m.owner.Store(&owner)
	m.inUse.Store(true)
}

func (m *Machine) ClearOwner() { m.owner.Store(nil) }

// Remove destroys the machine and releases its resources. RemoveStrays finds whatever it cannot remove.
func (m *Machine) Remove() {
	m.DetachNetwork()
	if err := m.Destroy(); err != nil {
		slog.Error("cannot remove a machine yet", "machine", m.ID, "error", err)
	}
	m.unregister()
}

// HasStopped reports whether the machine has ended, for whatever reason.
func (m *Machine) HasStopped() bool {
	select {
	case <-m.Done():
		return true
	default:
		return false
	}
}

// call runs a request to the machine with a timeout. If the machine stops meanwhile, the error says why it did.
func (m *Machine) call(ctx context.Context, timeout time.Duration, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	go func() {
		select {
		case <-m.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	err := request(ctx)
	if err != nil && m.HasStopped() {
		return errors.New(m.Cause())
	}
	return err
}

func (m *Machine) Ping(ctx context.Context) error { return m.call(ctx, agentTimeout, m.Agent.Ping) }

// IsIdle asks the agent whether nothing would happen in the machine before its next request.
// An agent from before that question returns connect.CodeUnimplemented.
func (m *Machine) IsIdle(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, notifyTimeout)
	defer cancel()
	response, err := m.Agent.Control.Idle(ctx, &controlpb.IdleRequest{})
	return response.GetIdle(), err
}

// WarmUp pays ahead for the page faults and lazy set-up of a first command.
func (m *Machine) WarmUp(ctx context.Context) error {
	// The agent's own timeout for starting Python is shorter than this.
	const timeout = 5 * time.Minute
	return m.call(ctx, timeout, func(ctx context.Context) error {
		_, err := m.Agent.Control.Warm(ctx, &controlpb.WarmRequest{})
		return errors.Join(err, m.Agent.Ping(ctx))
	})
}

// NotifyOOMKill has the agent tell the clients of some process groups that they passed the machine's memory limit.
func (m *Machine) NotifyOOMKill(ctx context.Context, groups []int32, size model.Size) {
	ctx, cancel := context.WithTimeout(ctx, notifyTimeout)
	defer cancel()
	// The groups are killed even if the agent does not answer.
	_, _ = m.Agent.Control.KillForMemory(ctx, &controlpb.KillForMemoryRequest{
		ProcessGroups: groups,
		LimitBytes:    uint64(size.MemoryBytes()),
	})
}

// WasOOMKilled reports whether any process of the machine was ever killed for memory.
func (m *Machine) WasOOMKilled() bool { return m.oomKilled.Load() }
