package sandbox

import (
	"cmp"
	"slices"

	"cubby/internal/model"
)

// leaning says what makes a node better than others that have room.
type leaning int

const (
	// spreading likes a light load.
	spreading leaning = iota
	// warm likes a ready machine in a pool, and then a light load.
	warm
	// staying likes this node, and then a light load.
	staying
)

// rank takes the others in random order. Homes are the nodes that have the sandbox's volumes.
func rank(self model.Node, others []model.Node, source model.Source, homes []string, likes leaning) (ids []string) {
	size := source.Spec.Size
	nodes := slices.DeleteFunc(append([]model.Node{self}, others...), func(node model.Node) bool {
		// One that is starting lacks only the base template, so it can keep what it has.
		open := node.State == model.NodeReady || node.State == model.NodeStarting && (slices.Contains(homes, node.ID) || node.ID == self.ID && likes == staying)
		return !open || !node.Runs(source.Spec.Runtime) || !node.Platform.Serves(source.Spec.Needs()) || node.MemoryMB < size.MemoryMB
	})
	isAway := func(node model.Node) bool { return !slices.Contains(homes, node.ID) }
	if atHome := slices.DeleteFunc(slices.Clone(nodes), isAway); len(atHome) > 0 {
		nodes = atHome
	}
	var liked, roomy, full []model.Node
	for _, node := range nodes {
		switch {
		case likes == warm && readyPool(node.Pools, source) != nil:
			liked = append(liked, node)
		case node.RoomMB < size.MemoryMB: // What it said may be old, and it can empty its pools.
			full = append(full, node)
		case likes == staying && node.ID == self.ID:
			liked = append(liked, node)
		default:
			roomy = append(roomy, node)
		}
	}
	// The best of a few, or all nodes would pick the same one until it next reports.
	const few = 3
	// Its own pool saves a hop, which is worth a little more load, but not all of one client's sandboxes.
	headStart := map[string]float64{self.ID: 0.05}
	slices.SortStableFunc(liked[:min(len(liked), few)], func(a, b model.Node) int { return cmp.Compare(a.Load-headStart[a.ID], b.Load-headStart[b.ID]) })
	slices.SortStableFunc(roomy[:min(len(roomy), few)], func(a, b model.Node) int { return cmp.Compare(a.Load, b.Load) })
	for _, node := range slices.Concat(liked, roomy, full) {
		ids = append(ids, node.ID)
	}
	return ids
}

func readyPool(pools []model.PoolCount, source model.Source) *model.PoolCount {
	for i, pool := range pools {
		if pool.Ready > 0 && (poolKey{pool.BuildID, pool.Runtime, pool.Size}) == keyOf(source) {
			return &pools[i]
		}
	}
	return nil
}
