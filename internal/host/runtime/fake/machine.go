package fake

import (
	"cmp"
	"context"
	"maps"
	"time"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/proto/controlpb"
)

// IdleMemory is how many bytes a machine holds after a boot.
const IdleMemory = 16 << 20

// state is what a memory snapshot holds. A snapshot of files holds only the files.
type state struct {
	// files maps absolute paths to contents. The root image's files are not among them.
	files     map[string]string
	memory    string
	memoryUse int64
	settings  *controlpb.InitRequest
	processes []*process
	hasDaemon bool
}

func (s state) clone() state {
	original := s
	s.files, s.processes = map[string]string{}, nil
	maps.Copy(s.files, original.files)
	for _, each := range original.processes {
		s.processes = append(s.processes, each.clone())
	}
	return s
}

// Machine is a test's view of a machine. The server has a separate handle.
type Machine struct {
	ID      string
	Options runtime.Options

	host *Host
	// ctx ends when the machine stops.
	ctx      context.Context
	stop     context.CancelFunc
	listener listener

	state
	// cause is empty until the machine stops.
	cause                  string
	halted, frozen, saving bool
	saveCost               int64
	cpuTime                time.Duration
	lastTraffic            time.Time
	network                *model.Network
	onMemoryKill           runtime.MemoryKill
}

func (h *Host) start(options runtime.Options, from state) *Machine {
	m := &Machine{ID: options.ID, Options: options, host: h, state: from.clone()}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.serveAgent()
	h.update(func() {
		h.machines[m.ID] = m
		for _, each := range m.processes {
			go m.finish(each)
		}
	})
	return m
}

// Kill stops the machine as a crash of its kernel would.
func (m *Machine) Kill(cause string) {
	m.host.update(func() { m.cause = cmp.Or(m.cause, cause) })
	m.stop()
}

// ExceedMemoryLimit tells the server that a process is being killed for passing the machine's memory limit.
func (m *Machine) ExceedMemoryLimit() {
	if notify := read(m, &m.onMemoryKill); notify != nil {
		notify([]int32{firstPID})
	}
}

// File returns the content of the file at an absolute path.
func (m *Machine) File(path string) (content string, found bool) {
	m.host.mu.Lock()
	defer m.host.mu.Unlock()
	content, found = m.files[path]
	return content, found
}

// WriteFile writes the file at an absolute path.
func (m *Machine) WriteFile(path, content string) { m.host.update(func() { m.files[path] = content }) }

// Memory returns what SetMemory stored. It survives a memory snapshot, and is empty after a boot.
func (m *Machine) Memory() string { return read(m, &m.memory) }

// SetMemory stores a value that stands for the state of the machine's processes.
func (m *Machine) SetMemory(value string) { m.host.update(func() { m.memory = value }) }

func (m *Machine) SetMemoryUse(bytes int64) { m.host.update(func() { m.memoryUse = bytes }) }

// SetSaveCost sets how many more bytes a save of the machine's memory needs.
func (m *Machine) SetSaveCost(bytes int64) { m.host.update(func() { m.saveCost = bytes }) }

// SetDaemon says whether the machine has a process that no command stands for.
func (m *Machine) SetDaemon(runs bool) { m.host.update(func() { m.hasDaemon = runs }) }

// UseNetwork stands for a brief outbound connection.
func (m *Machine) UseNetwork() { m.host.update(func() { m.lastTraffic = time.Now() }) }

// UseCPU adds to the machine's CPU time.
func (m *Machine) UseCPU(used time.Duration) { m.host.update(func() { m.cpuTime += used }) }

// Env returns the variables of the latest Init.
func (m *Machine) Env() map[string]string { return read(m, &m.settings).GetEnv() }

// Network returns the policy that the gateway applies to the machine, or nil if it has no network.
func (m *Machine) Network() *model.Network { return read(m, &m.network) }

// IsHalted reports whether the machine is frozen, by the host or by a save.
func (m *Machine) IsHalted() bool {
	m.host.mu.Lock()
	defer m.host.mu.Unlock()
	return !m.runsLocked()
}

func (m *Machine) runsLocked() bool { return !m.halted && !m.frozen && !m.saving }

func read[T any](m *Machine, field *T) T {
	m.host.mu.Lock()
	defer m.host.mu.Unlock()
	return *field
}
