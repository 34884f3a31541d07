package sandbox

import (
	"strings"
	"testing"

	"cubby/internal/model"
)

func TestNodesAreRanked(t *testing.T) {
	size := model.Size{CPUs: 1, MemoryMB: 512}
	type change = func(self, b, c *model.Node, source *model.Source)
	pool := []model.PoolCount{{BuildID: "build", Runtime: model.GVisor, Size: size, Ready: 1}}
	for _, c := range []struct {
		name   string
		likes  leaning
		homes  []string
		change change
		want   string
	}{
		{"by load", warm, nil, func(_, _, _ *model.Node, _ *model.Source) {}, "c b self"},
		{"a warm pool first", warm, nil, func(_, b, _ *model.Node, _ *model.Source) { b.Pools = pool }, "b c self"},
		{"its own pool before another's", warm, nil, func(self, b, _ *model.Node, _ *model.Source) { self.Pools, b.Pools, self.Load = pool, pool, 0.54 }, "self b c"},
		{"unless it is far busier", warm, nil, func(self, b, _ *model.Node, _ *model.Source) { self.Pools, b.Pools = pool, pool }, "b self c"},
		{"no pool of another size", warm, nil, func(_, b, _ *model.Node, s *model.Source) { b.Pools, s.Spec.Size.CPUs = pool, 2 }, "c b self"},
		{"no pool for a fresh one", spreading, nil, func(_, b, _ *model.Node, _ *model.Source) { b.Pools = pool }, "c b self"},
		{"a full node last", warm, nil, func(_, _, c *model.Node, _ *model.Source) { c.RoomMB = 256 }, "b self c"},
		{"never one too small", warm, nil, func(_, _, c *model.Node, _ *model.Source) { c.MemoryMB = 256 }, "b self"},
		{"a resume stays", staying, nil, func(_, _, _ *model.Node, _ *model.Source) {}, "self c b"},
		{"unless there is no room", staying, nil, func(self, _, _ *model.Node, _ *model.Source) { self.RoomMB = 0 }, "c b self"},
		{"or it drains", staying, nil, func(self, b, _ *model.Node, _ *model.Source) {
			self.State, b.State = model.NodeDraining, model.NodeStarting
		}, "c"},
		{"with its volumes", warm, []string{"b"}, func(self, _, _ *model.Node, _ *model.Source) { self.Pools = pool }, "b"},
		{"which a draining node gives up", warm, []string{"b"}, func(_, b, _ *model.Node, _ *model.Source) { b.State = model.NodeDraining }, "c self"},
		{"on its architecture", staying, nil, func(_, b, _ *model.Node, s *model.Source) { b.Platform.Arch, s.Spec.Arch = "arm64", "arm64" }, "b"},
		{"with every feature that its memory knows", staying, nil, func(self, b, _ *model.Node, s *model.Source) {
			self.Platform.Features, b.Platform.Features, s.Spec.Snapshot = "e", "1000000000000000000ff", model.Snapshot{Binary: "build", CPU: "5"}
		}, "c b"},
		{"with its runtime, which an older node does not name", warm, nil, func(self, b, _ *model.Node, s *model.Source) {
			self.Runtimes, b.Runtimes, s.Spec.Runtime = []string{model.Container, model.GVisor}, model.Runtimes, model.MicroVM
		}, "b"},
		{"of which files need none", staying, nil, func(_, _, _ *model.Node, s *model.Source) { s.Spec.Snapshot = model.Snapshot{CPU: "f0"} }, "self c b"},
	} {
		var nodes []model.Node
		for i, id := range []string{"self", "b", "c"} {
			status := model.NodeStatus{State: model.NodeReady, Platform: model.Platform{Arch: "amd64", Features: "7"}, MemoryMB: 4096, RoomMB: 4096, Load: 1 / float64(i+1)}
			nodes = append(nodes, model.Node{ID: id, NodeStatus: status})
		}
		source := model.Source{BuildID: "build", Spec: model.MachineSpec{Runtime: model.GVisor, Arch: "amd64", Size: size}}
		c.change(&nodes[0], &nodes[1], &nodes[2], &source)
		if got := strings.Join(rank(nodes[0], nodes[1:], source, c.homes, c.likes), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
