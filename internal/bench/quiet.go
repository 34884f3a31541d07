package bench

import (
	"context"
	"time"

	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/util/wait"
)

const (
	// quietShare of one core is the most that a quiet group uses.
	quietShare = 0.05
	// maxQuietWait lets a benchmark go on beside a group that is never quiet.
	maxQuietWait = time.Minute
	// refillDelay outlasts the lull that a server may wait for before it refills its pools.
	refillDelay = 600 * time.Millisecond
)

// awaitQuiet returns once a group has used almost no CPU for a whole window.
func awaitQuiet(ctx context.Context, group cgroup.Group, window time.Duration) {
	for began := time.Now(); time.Since(began) < maxQuietWait; {
		before := must(group.CPUTime())
		check(wait.For(ctx, window))
		if used := must(group.CPUTime()) - before; used.Seconds() <= quietShare*window.Seconds() {
			return
		}
	}
}

// settle returns once the server has finished what it does after a response, such as teardowns and refills.
func (s *server) settle() {
	// The cgroup is watched first, since polling the API would cost the server CPU.
	awaitQuiet(s.ctx, s.group, refillDelay)
	s.awaitPools()
	awaitQuiet(s.ctx, s.group, settleTime)
}
