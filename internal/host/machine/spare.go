package machine

import (
	"context"
	"log/slog"
	"maps"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/util/ids"
)

// A resume or a fork cannot come from a pool, but its kernel can boot before it is asked for. The host keeps one
// such spare for each size that was lately saved or restored. A spare has run no guest.

const maxSpares = 4

// spareKey is what is fixed at a boot.
type spareKey struct {
	runtime string
	size    model.Size
}

type spare struct {
	id string
	// kernel is set before launched is closed, unless the launch has failed.
	kernel   runtime.Spare
	launched chan struct{}
	// release ends the wait, and gives the spare a normal CPU weight, which it needs even to die.
	release context.CancelFunc
}

// preboot makes sure of a spare for memory that the server's own build saves, if the host has memory to spare.
func (h *Host) preboot(key spareKey, binary string) {
	booter, can := h.config.Runtimes[key.runtime].(runtime.Prebooter)
	if !can || !h.config.Preboot || binary != h.config.Snapshots.Binary ||
		!h.FitsInBackground(model.MachineSpec{Size: key.size}) {
		return
	}
	h.config.Work.Go(func() {
		waiting, release := context.WithTimeout(h.config.Work.Context(), DemandWindow)
		defer release()
		s := &spare{id: ids.New(), launched: make(chan struct{}), release: release}
		if !h.addSpare(key, s) {
			return
		}
		kernel, err := booter.Preboot(runtime.Options{
			ID: s.id, Binary: h.config.Snapshots.BinaryPath(binary), Size: key.size, MaxProcesses: h.config.MaxProcesses,
			Background: true, Promoted: waiting,
		})
		s.kernel = kernel
		close(s.launched)
		if err == nil {
			<-waiting.Done()
		}
		if h.dropSpare(key, s) && err == nil {
			err = kernel.Destroy()
		}
		if err != nil {
			slog.Debug("a spare kernel failed", "error", err)
		}
	})
}

func (h *Host) addSpare(key spareKey, s *spare) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.spares[key] != nil || len(h.spares) == maxSpares {
		return false
	}
	h.spares[key] = s
	return true
}

// dropSpare returns false if the spare has been taken.
func (h *Host) dropSpare(key spareKey, s *spare) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.spares[key] != s {
		return false
	}
	delete(h.spares, key)
	return true
}

func (h *Host) evictSpare() bool {
	h.mu.RLock()
	spares := maps.Clone(h.spares)
	h.mu.RUnlock()
	for key, s := range spares {
		if h.dropSpare(key, s) {
			if kernel := s.take(); kernel != nil {
				_ = kernel.Destroy() // RemoveStrays finds what is left.
			}
			return true
		}
	}
	return false
}

// take is for whoever has removed the spare from the host's map.
func (s *spare) take() runtime.Spare {
	s.release()
	<-s.launched
	return s.kernel
}

// takeSpare gives a machine that is about to start the id of a spare, and returns that spare. It returns nil if there is none.
func (h *Host) takeSpare(m *Machine) runtime.Spare {
	h.mu.Lock()
	s := h.spares[m.kind]
	if s == nil || m.Binary != h.config.Snapshots.Binary {
		h.mu.Unlock()
		return nil
	}
	delete(h.spares, m.kind)
	delete(h.machines, m.ID)
	m.ID = s.id
	h.machines[m.ID] = nil
	h.mu.Unlock()
	return s.take()
}

// startOnSpare is Runtime.Start, on a spare kernel where a client waits for saved memory.
func (h *Host) startOnSpare(ctx context.Context, m *Machine, options runtime.Options) (started runtime.Machine, err error) {
	on := h.config.Runtimes[m.kind.runtime]
	if options.Memory == "" || options.IsCache || options.Background {
		return on.Start(ctx, options)
	}
	defer func() {
		if err == nil {
			h.preboot(m.kind, m.Binary)
		}
	}()
	kernel := h.takeSpare(m)
	options.ID = m.ID
	if kernel != nil {
		started, err = kernel.Start(ctx, options)
		// The spare may have been killed while it waited.
		if err == nil || ctx.Err() != nil {
			return started, err
		}
	}
	return on.Start(ctx, options)
}
