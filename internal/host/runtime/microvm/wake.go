package microvm

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/host/runtime/microvm/vmm"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/controlpb"
)

// wake lets the machine run, and sends it the time and a new random seed. It waits for a boot to finish.
func (m *machine) wake(ctx context.Context, modulesReplaced bool) error {
	if err := m.control(ctx, vmm.Control.Continue); err != nil {
		// Give a dying VMM time to exit, since its exit is the better error.
		m.Sleep(time.Second)
		return err
	}
	for {
		// The clock is read only once the agent listens, or it would be late by the wait.
		dialing, cancel := context.WithTimeout(ctx, dialTimeout)
		conn, err := m.Link().Dial(dialing, agentapi.ControlPort)
		cancel()
		if err == nil {
			conn.Close()
			request := &controlpb.WakeRequest{
				UnixNanos: time.Now().UnixNano(), Seed: make([]byte, 64), ModulesReplaced: modulesReplaced,
			}
			rand.Read(request.GetSeed())
			if _, err = m.rpc.Wake(ctx, request); connect.CodeOf(err) != connect.CodeUnavailable {
				return err
			}
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		m.Sleep(5 * time.Millisecond)
	}
}

// resume ends a save. It retries until it succeeds, since the commands stay frozen until then.
func (m *machine) resume() {
	if m.stalled.Load() && m.Alive.Err() == nil {
		time.AfterFunc(stallInterval, m.resume)
		return
	}
	m.clockBehind.Store(false)
	ctx, cancel := context.WithTimeout(m.Alive, wakeTimeout)
	defer cancel()
	switch err := m.unlessStalled(ctx, func(ctx context.Context) error { return m.wake(ctx, false) }); {
	case err == nil, m.Alive.Err() != nil:
		<-m.saving
	case errors.Is(err, errStalled):
		time.AfterFunc(stallInterval, m.resume)
	default:
		slog.Warn("cannot let a microVM go on; will try again", "machine", m.ID, "error", err)
		time.AfterFunc(wakeTimeout/4, m.resume)
	}
}
