package template

import (
	"cmp"
	"slices"

	"cubby/internal/model"
	"cubby/internal/service/sandbox"
)

// SizedPool asks for ready sandboxes of a template, with a runtime and a size that override its own.
type SizedPool struct {
	Template, Runtime string
	Size              model.Size
	Count             int
}

// pooledNames lists the templates for which the operator asks for a pool.
func (s *Service) pooledNames() (names []string) {
	for name := range s.PoolSizes {
		names = append(names, name)
	}
	for _, pool := range s.SizedPools {
		names = append(names, pool.Template)
	}
	return names
}

// sizedPoolsOf returns the sized pools of a template with these names.
func (s *Service) sizedPoolsOf(names ...string) []SizedPool {
	return slices.DeleteFunc(slices.Clone(s.SizedPools), func(pool SizedPool) bool {
		return !slices.Contains(names, pool.Template)
	})
}

// setPools sets the sizes of a build's pools. Of pools with the same runtime and size, the largest count wins.
func (s *Service) setPools(source model.Source, pools []SizedPool) {
	counts := map[SizedPool]int{}
	for _, pool := range pools {
		kind := SizedPool{
			Runtime: cmp.Or(pool.Runtime, source.Spec.Runtime), Size: sandbox.OverlaySize(source.Spec.Size, pool.Size),
		}
		counts[kind] = max(counts[kind], pool.Count)
	}
	for kind, count := range counts {
		source.Spec.Runtime, source.Spec.Size = kind.Runtime, kind.Size
		s.Pools.SetSize(source, count)
	}
}
