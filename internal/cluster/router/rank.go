package router

import (
	"cmp"
	"slices"

	"cubby/internal/model"
)

// preference says what makes a node better than others that have room.
type preference int

const (
	// preferIdle favours a light load.
	preferIdle preference = iota
	// preferPool favours a ready machine in a pool, and then a light load.
	preferPool
	// preferSelf favours this node, and then a light load.
	preferSelf
)

// rank lists the nodes that could run a sandbox, best first. Others must be in random order.
func rank(self model.Node, others []model.Node, source model.Source, volumeOwners []string, prefers preference) (ids []string) {
	size := source.Spec.Size
	nodes := slices.DeleteFunc(append([]model.Node{self}, others...), func(node model.Node) bool {
		// A node that is starting lacks only the base template, so it can keep what it has.
		keepsOwn := slices.Contains(volumeOwners, node.ID) || node.ID == self.ID && prefers == preferSelf
		open := node.State == model.NodeReady || node.State == model.NodeStarting && keepsOwn
		fits := node.Runs(source.Spec.Runtime) && node.Platform.Serves(source.Spec.Needs()) && node.MemoryMB >= size.MemoryMB
		return !open || !fits
	})
	lacksVolumes := func(node model.Node) bool { return !slices.Contains(volumeOwners, node.ID) }
	if withVolumes := slices.DeleteFunc(slices.Clone(nodes), lacksVolumes); len(withVolumes) > 0 {
		nodes = withVolumes
	}
	var preferred, roomy, full []model.Node
	for _, node := range nodes {
		switch {
		case prefers == preferPool && readyPool(node.Pools, source) != nil:
			preferred = append(preferred, node)
		case node.RoomMB < size.MemoryMB: // Its report may be old, and it can empty its pools.
			full = append(full, node)
		case prefers == preferSelf && node.ID == self.ID:
			preferred = append(preferred, node)
		default:
			roomy = append(roomy, node)
		}
	}
	// Only the first few are sorted, or all nodes would pick the same one until it next reports.
	const few = 3
	// This node's own pool saves a hop, which is worth a little more load, but not all of one client's sandboxes.
	headStart := map[string]float64{self.ID: 0.05}
	slices.SortStableFunc(preferred[:min(len(preferred), few)], func(a, b model.Node) int {
		return cmp.Compare(a.Load-headStart[a.ID], b.Load-headStart[b.ID])
	})
	slices.SortStableFunc(roomy[:min(len(roomy), few)], func(a, b model.Node) int { return cmp.Compare(a.Load, b.Load) })
	for _, node := range slices.Concat(preferred, roomy, full) {
		ids = append(ids, node.ID)
	}
	return ids
}

func readyPool(pools []model.PoolCount, source model.Source) *model.PoolCount {
	for i, pool := range pools {
		if pool.Ready > 0 && pool.PoolKey == source.PoolKey() {
			return &pools[i]
		}
	}
	return nil
}
