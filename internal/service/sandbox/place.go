package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"cubby/internal/cluster"
	"cubby/internal/host/capacity"
	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/storage/volume"
	"cubby/internal/util/apierr"
)

// maxAsked bounds the nodes that one create is offered to.
const maxAsked = 8

// birth is a create that has been checked. It is sent between nodes as JSON.
type birth struct {
	Record model.Sandbox `json:"record"`
	Pooled bool          `json:"pooled"`
}

func (b birth) leaning() leaning { return map[bool]leaning{true: warm, false: spreading}[b.Pooled] }

func (m *Manager) createHere(ctx context.Context, b birth) (model.Sandbox, error) {
	return m.create(ctx, b.Record, b.Pooled, "Created from template "+b.Record.TemplateID)
}

// createForOther is what a node does when another has chosen it.
func (m *Manager) createForOther(ctx context.Context, b birth) (model.Sandbox, error) {
	end, err := m.begin(ctx, b.Record.ID)
	if err != nil {
		return model.Sandbox{}, err
	}
	defer end()
	return m.createHere(ctx, b)
}

// place has the best node that will take it create a sandbox. An id can be recorded only once, so asking a second is safe.
func (m *Manager) place(ctx context.Context, b birth) (created model.Sandbox, refusal error) {
	if m.Cluster == nil {
		return m.createHere(ctx, b)
	}
	homes, err := m.Volumes.Owners(ctx, b.Record.Settings.Volumes)
	if err != nil {
		return created, err
	}
	var asked []string
	for len(asked) < maxAsked {
		node, done := m.choose(b, homes, asked)
		switch node {
		case "":
			return created, refusal
		case m.Cluster.ID:
			created, err = m.createHere(ctx, b)
		default:
			created, err = cluster.Call[model.Sandbox](ctx, m.Cluster, node, createOrder, b)
		}
		done()
		asked = append(asked, node)
		if !anotherMayDo(err) {
			return created, err
		}
		refusal = cmp.Or(refusal, err)
	}
	return created, refusal
}

// choose counts the sandbox against its node before the next is placed, so that a burst spreads. It gives "" if none is left to ask.
func (m *Manager) choose(b birth, homes, asked []string) (node string, done func()) {
	self := model.Node{ID: m.Cluster.ID, NodeStatus: m.Cluster.Status()}
	m.placing.Lock()
	defer m.placing.Unlock()
	for _, other := range m.arriving {
		m.count(&self.NodeStatus, other.Record.Source, other.leaning())
	}
	nodes := rank(self, m.Cluster.Others(), b.Record.Source, homes, b.leaning())
	if len(nodes) == 0 { // This one then says why.
		nodes = []string{self.ID}
	}
	switch nodes = slices.DeleteFunc(nodes, func(node string) bool { return slices.Contains(asked, node) }); {
	case len(nodes) == 0:
		return "", nil
	case nodes[0] != self.ID:
		m.expect(nodes[0], b.Record, b.leaning())
		return nodes[0], func() {}
	}
	m.arriving[b.Record.ID] = b
	return self.ID, func() {
		m.placing.Lock()
		defer m.placing.Unlock()
		delete(m.arriving, b.Record.ID)
	}
}

// anotherMayDo reports whether a refusal is only that of one node.
func anotherMayDo(err error) bool {
	refusal, marked := errors.AsType[*apierr.Error](err)
	return marked && (refusal.Kind == apierr.NoSpace || slices.Contains([]string{capacity.Code, capacity.SmallDiskCode, apierr.NodeUnavailableCode, volume.InUseCode, runtime.UnavailableCode}, refusal.Code))
}

// candidates lists the nodes that could run a saved sandbox, best first.
func (m *Manager) candidates(ctx context.Context, record model.Sandbox) ([]string, error) {
	homes, err := m.Volumes.Owners(ctx, record.Settings.Volumes)
	self := model.Node{ID: m.Cluster.ID, NodeStatus: m.Cluster.Status()}
	return rank(self, m.Cluster.Others(), record.Source, homes, staying), err
}

// expect counts a sandbox against another node, ahead of its next report.
func (m *Manager) expect(node string, record model.Sandbox, likes leaning) {
	m.Cluster.UpdatePeer(node, func(status *model.NodeStatus) { m.count(status, record.Source, likes) })
}

func (m *Manager) count(status *model.NodeStatus, source model.Source, likes leaning) {
	if pool := readyPool(status.Pools, source); pool != nil && likes == warm {
		pool.Ready--
	}
	status.Load += float64(m.Capacity.Share(m.need(source.Spec)).Memory>>20) / float64(max(status.MemoryMB, 1))
}

// Describe fills in what other nodes place sandboxes by.
func (m *Manager) Describe(status *model.NodeStatus) {
	m.mu.RLock()
	status.Running = len(m.live)
	m.mu.RUnlock()
	status.Pools, status.Runtimes = m.Pools(), m.usableRuntimes()
	if room, err := m.Capacity.Room(); err == nil {
		status.MemoryMB, status.RoomMB = int(room.Total.Memory>>20), int(room.Largest>>20)
		status.Load = float64(room.Promised.Memory) / float64(room.Total.Memory)
	}
}

// checkFit refuses a machine that this node must not, or cannot, start.
func (m *Manager) checkFit(spec model.MachineSpec) error {
	switch {
	case m.Cluster == nil:
		return nil
	case m.Cluster.Draining():
		return cluster.ErrDraining
	case m.CheckRuntimeHere(m.ctx, spec.Runtime) != nil:
		return apierr.New(apierr.Unavailable, "this node cannot run the runtime %s, and none that can is ready", spec.Runtime).WithCode("no_compatible_node")
	case !m.Cluster.Platform.Serves(model.MachineSpec{Arch: spec.Arch}.Needs()):
		return apierr.New(apierr.Unavailable, "the template is built for %s, and no such node is ready", spec.Arch).WithCode("no_compatible_node")
	case !m.Cluster.Platform.Serves(spec.Needs()):
		return apierr.New(apierr.Unavailable, "the memory was saved on a CPU with features that no ready node has; it is kept until one joins").WithCode("no_compatible_node")
	}
	return m.Cluster.CheckLease()
}
