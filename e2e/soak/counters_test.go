//go:build soak

package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// counters counts what happened, for the report.
type counters struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *counters) count(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[what]++
}

func (t *counters) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var report strings.Builder
	for _, what := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Fprintf(&report, "%7d  %s\n", t.counts[what], what)
	}
	return report.String()
}
