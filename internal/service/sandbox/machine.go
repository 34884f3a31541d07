package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/capacity"
	"cubby/internal/host/egress"
	"cubby/internal/host/runtime"
	"cubby/internal/storage/volume"
	"cubby/internal/util/apierr"
)

const (
	// agentTimeout bounds each answer of an agent, which the guest can stall.
	agentTimeout = 30 * time.Second
	// tellTimeout bounds telling an agent why its commands are killed.
	tellTimeout = 5 * time.Second
	// startTimeout need not cover reading a large memory, which goes on afterwards.
	startTimeout = 5 * time.Minute
	// diskTimeout bounds moving a sandbox's whole state to or from the disk.
	diskTimeout = 30 * time.Minute
)

// machine is a runtime's machine with what the manager holds for it.
type machine struct {
	runtime.Machine
	id, binary string
	// cpu is what its memory needs of a CPU, in a cluster.
	cpu   string
	agent *agentclient.Client
	// gate is nil until the machine is furnished.
	gate *egress.SandboxProxy
	// staleConnections is true from a restore until the agent is told of it.
	staleConnections bool
	toldOfLostWrites atomic.Bool
	ranOutOfMemory   atomic.Bool
	volumes          []*volume.Lease
	// inUse is set once a sandbox or a build has it.
	inUse     atomic.Bool
	isScratch bool
	halts     halts
	// fitted is the memory that it held when the host last had room.
	fitted atomic.Int64
	// Until these times, the host's lack of memory does not try again to save it, or to kill in it.
	// The first is in Unix nanoseconds, and only relieve uses the second.
	unsavableUntil atomic.Int64
	sparedUntil    time.Time
	// toldOfFullDisk is set while its log's last word is that the host's disk is full.
	toldOfFullDisk atomic.Bool
	// release gives back the machine's room, its volumes, its pins and its place in Manager.machines.
	release func()
}

// enroll reserves what a machine needs before it exists, so that the janitor leaves it alone.
func (m *Manager) enroll(id, binary, image string, ticket capacity.Ticket) *machine {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.machines[id] = nil
	unpin := m.Vault.Pin(binary, image)
	c := &machine{id: id, binary: binary}
	if m.Cluster != nil {
		c.cpu = m.Cluster.Platform.Features
	}
	c.release = sync.OnceFunc(func() {
		for _, lease := range c.volumes {
			lease.Release()
		}
		unpin()
		ticket.Release()
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.machines, id)
	})
	return c
}

// destroy always lets go of the machine. What it cannot remove, the janitor finds.
func (c *machine) destroy() {
	c.disconnect()
	if err := c.Destroy(); err != nil {
		slog.Error("cannot remove a machine yet", "machine", c.id, "error", err)
	}
	c.release()
}

// whileAlive bounds a talk with the machine, and ends it if the machine does.
func (c *machine) whileAlive(ctx context.Context, timeout time.Duration, talk func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	go func() {
		select {
		case <-c.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	err := talk(ctx)
	if err != nil && c.hasStopped() {
		return errors.New(c.Cause())
	}
	return err
}

func (c *machine) hasStopped() bool {
	select {
	case <-c.Done():
		return true
	default:
		return false
	}
}

// explain marks a failure for the user, keeping any mark that it already has.
func explain(err error, format string, args ...any) error {
	if _, marked := errors.AsType[*apierr.Error](err); marked || err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	kind := apierr.Failed
	if errors.Is(err, syscall.ENOSPC) {
		kind = apierr.NoSpace
	}
	return apierr.New(kind, "%s: %w", fmt.Sprintf(format, args...), err)
}
