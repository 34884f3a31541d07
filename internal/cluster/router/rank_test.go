package router

import (
	"strings"
	"testing"

	"cubby/internal/model"
)

func TestNodesAreRanked(t *testing.T) {
	size := model.Size{CPUs: 1, MemoryMB: 512}
	type change = func(self, b, c *model.Node, source *model.Source)
	pool := []model.PoolCount{{PoolKey: model.PoolKey{BuildID: "build", Runtime: model.GVisor, Size: size}, Ready: 1}}
	for _, c := range []struct {
		name         string
		prefers      preference
		volumeOwners []string
		change       change
		want         string
	}{
		{"by load", preferPool, nil, func(_, _, _ *model.Node, _ *model.Source) {}, "c b self"},
		{"a warm pool first", preferPool, nil, func(_, b, _ *model.Node, _ *model.Source) { b.Pools = pool }, "b c self"},
		{"its own pool before another's", preferPool, nil, func(self, b, _ *model.Node, _ *model.Source) {
			self.Pools, b.Pools, self.Load = pool, pool, 0.54
		}, "self b c"},
		{"unless it is far busier", preferPool, nil, func(self, b, _ *model.Node, _ *model.Source) {
			self.Pools, b.Pools = pool, pool
		}, "b self c"},
		{"no pool of another size", preferPool, nil, func(_, b, _ *model.Node, s *model.Source) {
			b.Pools, s.Spec.Size.CPUs = pool, 2
		}, "c b self"},
		{"no pool for a fresh one", preferIdle, nil, func(_, b, _ *model.Node, _ *model.Source) { b.Pools = pool }, "c b self"},
		{"a full node last", preferPool, nil, func(_, _, c *model.Node, _ *model.Source) { c.RoomMB = 256 }, "b self c"},
		{"never one too small", preferPool, nil, func(_, _, c *model.Node, _ *model.Source) { c.MemoryMB = 256 }, "b self"},
		{"a resume stays", preferSelf, nil, func(_, _, _ *model.Node, _ *model.Source) {}, "self c b"},
		{"unless there is no room", preferSelf, nil, func(self, _, _ *model.Node, _ *model.Source) {
			self.RoomMB = 0
		}, "c b self"},
		{"or it drains", preferSelf, nil, func(self, b, _ *model.Node, _ *model.Source) {
			self.State, b.State = model.NodeDraining, model.NodeStarting
		}, "c"},
		{"with its volumes", preferPool, []string{"b"}, func(self, _, _ *model.Node, _ *model.Source) { self.Pools = pool }, "b"},
		{"which a draining node gives up", preferPool, []string{"b"}, func(_, b, _ *model.Node, _ *model.Source) {
			b.State = model.NodeDraining
		}, "c self"},
		{"on its architecture", preferSelf, nil, func(_, b, _ *model.Node, s *model.Source) {
			b.Platform.Arch, s.Spec.Arch = "arm64", "arm64"
		}, "b"},
		{"with every feature that its memory knows", preferSelf, nil, func(self, b, _ *model.Node, s *model.Source) {
			self.Platform.Features, b.Platform.Features, s.Spec.Snapshot = "e", "1000000000000000000ff",
				model.Snapshot{Binary: "build", CPU: "5"}
		}, "c b"},
		{"with its runtime, which an older node does not name", preferPool, nil, func(self, b, _ *model.Node, s *model.Source) {
			self.Runtimes, b.Runtimes, s.Spec.Runtime = []string{model.Container, model.GVisor}, model.Runtimes, model.MicroVM
		}, "b"},
		{"of which files need none", preferSelf, nil, func(_, _, _ *model.Node, s *model.Source) {
			s.Spec.Snapshot = model.Snapshot{CPU: "f0"}
		}, "self c b"},
	} {
		var nodes []model.Node
		for i, id := range []string{"self", "b", "c"} {
			status := model.NodeStatus{State: model.NodeReady, Platform: model.Platform{Arch: "amd64", Features: "7"},
				Runtimes: []string{model.GVisor}, MemoryMB: 4096, RoomMB: 4096, Load: 1 / float64(i+1)}
			nodes = append(nodes, model.Node{ID: id, NodeStatus: status})
		}
		source := model.Source{BuildID: "build", Spec: model.MachineSpec{Runtime: model.GVisor, Arch: "amd64", Size: size}}
		c.change(&nodes[0], &nodes[1], &nodes[2], &source)
		if got := strings.Join(rank(nodes[0], nodes[1:], source, c.volumeOwners, c.prefers), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
