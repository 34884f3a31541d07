package fake

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"cubby/internal/host/egress"
	"cubby/internal/host/machine"
	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
	"cubby/internal/util/ids"
)

// memoryFile is the only file of a saved memory.
const memoryFile = "state"

// handle is one server process's runtime.Machine, and its runtime.Link.
type handle struct {
	machine *Machine
	host    *Host
	// ctx ends when the machine stops, or the server lets go of it.
	ctx    context.Context
	cancel context.CancelFunc

	abandoned, shut bool
	conns           []*conn
}

func (m *Machine) newHandle() *handle {
	h := &handle{machine: m, host: m.host}
	h.ctx, h.cancel = context.WithCancel(m.ctx)
	context.AfterFunc(h.ctx, h.Cut)
	m.host.update(func() { m.host.handles = append(m.host.handles, h) })
	return h
}

// update changes the machine, unless the server has let go of it.
func (h *handle) update(change func()) {
	h.host.update(func() {
		if !h.abandoned {
			change()
		}
	})
}

func (h *handle) Link() runtime.Link                { return h }
func (h *handle) Share(runtime.Shares) error        { return nil }
func (h *handle) Place(map[string]string) error     { return nil }
func (h *handle) HasShares() bool                   { return len(h.machine.Options.Shares) > 0 }
func (h *handle) IsEmulated() bool                  { return false }
func (h *handle) IsDiskFull() bool                  { return false }
func (h *handle) Flush() error                      { return nil }
func (h *handle) HasLostWrites() bool               { return false }
func (h *handle) HasReservedDisk() bool             { return h.machine.Options.ReserveDisk }
func (h *handle) SetHalted(halted bool)             { h.update(func() { h.machine.halted = halted }) }
func (h *handle) Promote() error                    { return nil }
func (h *handle) Done() <-chan struct{}             { return h.ctx.Done() }
func (h *handle) Cause() string                     { return read(h.machine, &h.machine.cause) }
func (h *handle) InGateway(work func() error) error { return work() }

func (h *handle) Freeze(context.Context) error {
	h.update(func() { h.machine.frozen = true })
	return nil
}

func (h *handle) Thaw() { h.update(func() { h.machine.frozen = false }) }

func (h *handle) OnMemoryKill(notify runtime.MemoryKill) {
	h.update(func() { h.machine.onMemoryKill = notify })
}

func (h *handle) CPUTime() (time.Duration, error) {
	return read(h.machine, &h.machine.cpuTime), h.ctx.Err()
}

func (h *handle) Usage() (runtime.Usage, error) {
	return runtime.Usage{Memory: read(h.machine, &h.machine.memoryUse)}, h.ctx.Err()
}

func (h *handle) SaveCost(memory bool) int64 {
	if !memory {
		return 0
	}
	return read(h.machine, &h.machine.saveCost)
}

// KillLargest takes all memory above IdleMemory for that of one process group.
func (h *handle) KillLargest(_ context.Context, _ int64, notify runtime.MemoryKill) error {
	if read(h.machine, &h.machine.memoryUse) > IdleMemory {
		notify([]int32{firstPID})
		h.update(func() { h.machine.memoryUse = IdleMemory })
	}
	return nil
}

func (h *handle) KillProcesses() error {
	if !read(h.machine, &h.abandoned) {
		h.machine.Kill("it was killed")
	}
	return nil
}

func (h *handle) Destroy() error {
	if read(h.machine, &h.abandoned) {
		return nil
	}
	if err := h.host.runHooks(context.Background(), Destroy, h.machine); err != nil {
		return err
	}
	return h.host.Remove(h.machine.ID)
}

func (h *handle) Abandon() {
	h.update(func() { h.abandoned, h.machine.halted, h.machine.saving, h.machine.network = true, false, false, nil })
	h.cancel()
}

func (h *handle) Save(ctx context.Context, target model.SaveTarget) (resume func(), err error) {
	m, op := h.machine, SaveFiles
	if target.Memory != "" {
		op = SaveMemory
	}
	time.Sleep(Latency)
	if err := errors.Join(h.host.runHooks(ctx, op, m), h.ctx.Err()); err != nil {
		return nil, err
	}
	key := ids.New()
	var saved state
	h.update(func() {
		m.saving, saved = true, m.clone()
		h.host.memories[key] = saved
	})
	resume = func() { h.update(func() { m.saving = false }) }
	if target.Memory != "" {
		err = os.WriteFile(filepath.Join(target.Memory, memoryFile), []byte(key), 0o600)
	}
	if err == nil && target.Files != nil {
		err = writeLayer(target.Files, saved.files)
	}
	if err != nil {
		resume()
		return nil, err
	}
	return resume, nil
}

func writeLayer(to io.Writer, files map[string]string) (err error) {
	layer, folders := tar.NewWriter(to), map[string]bool{}
	for name := range files {
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			folders[dir] = true
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(folders)) {
		err = errors.Join(err, layer.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir[1:] + "/", Mode: 0o755}))
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		headerErr := layer.WriteHeader(&tar.Header{Name: name[1:], Mode: 0o644, Size: int64(len(files[name]))})
		_, contentErr := io.WriteString(layer, files[name])
		err = errors.Join(err, headerErr, contentErr)
	}
	return errors.Join(err, layer.Close())
}

// Dial reaches only the agent's ports.
func (h *handle) Dial(ctx context.Context, port int) (runtime.Conn, error) {
	if !agentapi.OwnsPort(port) {
		return nil, syscall.ECONNREFUSED
	}
	client, server := newConnPair()
	h.host.mu.Lock()
	closed := h.shut || h.ctx.Err() != nil
	h.conns = append(h.conns, client)
	h.host.mu.Unlock()
	if closed {
		return nil, syscall.EHOSTUNREACH
	}
	select {
	case h.machine.listener.conns <- server:
		return client, nil
	case <-h.ctx.Done():
		return nil, syscall.EHOSTUNREACH
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (h *handle) Cut() {
	var conns []*conn
	h.host.update(func() { conns, h.conns = h.conns, nil })
	for _, each := range conns {
		each.Close()
	}
}

func (h *handle) SetShut(shut bool) {
	h.update(func() { h.shut = shut })
	if shut {
		h.Cut()
	}
}

// Open implements machine.Gateway. The proxy carries no traffic, and only records the policy.
func (h *Host) Open(link runtime.Link, owner egress.Owner, network model.Network) (machine.Proxy, error) {
	opened := proxy{link.(*handle)}
	return opened, opened.Apply(owner, network)
}

// GuestConfig implements machine.Gateway.
func (h *Host) GuestConfig(model.Network) egress.GuestConfig { return egress.GuestConfig{} }

type proxy struct{ handle *handle }

func (p proxy) Apply(_ egress.Owner, network model.Network) error {
	p.handle.update(func() { p.handle.machine.network = &network })
	return nil
}

func (p proxy) LastTraffic() time.Time { return read(p.handle.machine, &p.handle.machine.lastTraffic) }

func (p proxy) Cut()   {}
func (p proxy) Close() { p.handle.update(func() { p.handle.machine.network = nil }) }
