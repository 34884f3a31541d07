package template

import (
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/service/servicetest"
)

func TestABuiltInTemplatesPoolGrowsUnlessItsSizeIsFixed(t *testing.T) {
	for name, each := range map[string]struct {
		fixed         map[string]int
		sized         []SizedPool
		before, after int
	}{
		"by default":     {before: 2, after: 6},
		"fixed":          {fixed: map[string]int{Base: 3}, before: 3, after: 3},
		"turned off":     {fixed: map[string]int{Base: 0}},
		"with a profile": {sized: []SizedPool{{Template: Base, Count: 4}}, before: 4, after: 6},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := servicetest.New(t, func(config *lifecycle.Config) { config.PoolLimits.MemoryPercent = 10 })
			templates := Service{Config: Config{Pools: s.Pools, PoolSize: 2, PoolSizes: each.fixed}}
			templates.setPools(s.Source, append(each.sized, templates.ownPool(&builtIn{name: Base})))
			before := s.Pools.Counts()[0].Target
			for range 2 {
				for range 6 {
					s.Create(model.Settings{})
				}
				time.Sleep(5 * time.Second)
			}
			if after := s.Pools.Counts()[0].Target; before != each.before || after != each.after {
				t.Errorf("%s: the size went from %d to %d", name, before, after)
			}
		})
	}
}
