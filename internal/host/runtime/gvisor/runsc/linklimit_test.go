package runsc

import (
	"math/rand/v2"
	"testing"

	"gvisor.dev/gvisor/pkg/atomicbitops"
)

func TestLinksAreBoundedAndSeldomCounted(t *testing.T) {
	const maxLinks, steps = 6400, 100_000
	random := rand.New(rand.NewPCG(1, 2))
	var limit linkLimit
	limit.start(maxLinks, new(atomicbitops.Int64))
	var links, counts int64
	count := func() int64 { counts++; return links }
	for range steps {
		switch step := random.IntN(8); {
		case step == 0 && links > 0:
			links--
			limit.removals.Add(1)
		case step == 1: // A file with one name goes.
			limit.removals.Add(1)
		case limit.allowsMore(count):
			links++
			limit.made.Add(1)
		case links < maxLinks:
			t.Fatalf("refused at %d links", links)
		}
		if links > maxLinks+limit.recountAfter() || counts > 0 && links < maxLinks/2 {
			t.Fatalf("%d links after %d counts", links, counts)
		}
	}
	if counts == 0 || counts > steps/limit.recountAfter() {
		t.Errorf("counted %d times", counts)
	}
}
