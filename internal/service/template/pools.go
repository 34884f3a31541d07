package template

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
)

// SizedPool asks for ready sandboxes of a template, with a runtime and a size that override its own.
type SizedPool struct {
	Template, Runtime string
	Size              model.Size
	Count             int
	// grows makes Count a minimum.
	grows bool
}

// pooledNames lists the templates for which the operator asks for a pool.
func (c Config) pooledNames() []string {
	names := slices.Collect(maps.Keys(c.PoolSizes))
	for _, pool := range c.SizedPools {
		names = append(names, pool.Template)
	}
	return names
}

func (s *Service) sizedPoolsOf(names ...string) []SizedPool {
	return slices.DeleteFunc(slices.Clone(s.SizedPools), func(pool SizedPool) bool {
		return !slices.Contains(names, pool.Template)
	})
}

// setPools sets the sizes of a build's pools. Of pools with the same runtime and size, the largest count wins.
func (s *Service) setPools(source model.Source, pools []SizedPool) {
	merged := map[model.PoolKey]SizedPool{}
	for _, pool := range pools {
		key := model.PoolKey{
			Runtime: cmp.Or(pool.Runtime, source.Spec.Runtime), Size: sandbox.OverlaySize(source.Spec.Size, pool.Size),
		}
		merged[key] = SizedPool{Count: max(merged[key].Count, pool.Count), grows: merged[key].grows || pool.grows}
	}
	for key, pool := range merged {
		source.Spec.Runtime, source.Spec.Size = key.Runtime, key.Size
		if pool.grows {
			s.Pools.SetMinimum(source, pool.Count)
		} else {
			s.Pools.SetSize(source, pool.Count)
		}
	}
}

// ownPool is the pool of a built-in template at its own runtime and size. It grows unless the operator has fixed it.
func (s *Service) ownPool(template *builtIn) SizedPool {
	for _, name := range template.names() {
		if size, chosen := s.PoolSizes[name]; chosen {
			return SizedPool{Count: size}
		}
	}
	return SizedPool{Count: s.PoolSize, grows: true}
}

func (c Config) checkPoolNames() error {
	for _, name := range c.pooledNames() {
		if _, _, err := parseOwnedReference(project.Default, name); err != nil {
			return fmt.Errorf("the template of a pool: %w", err)
		}
	}
	return nil
}

// syncPoolsLocked moves the operator's pools to the builds that their names now
// resolve to. A name with no build yet is skipped. The caller holds retagMu.
func (s *Service) syncPoolsLocked() {
	wanted := map[string]model.Build{}
	for _, name := range s.pooledNames() {
		owner, ref, _ := parseOwnedReference(project.Default, name)
		build, err := s.Store.TaggedBuild(s.ctx, owner, ref.name, ref.tagOrDefault())
		if err != nil && !errors.Is(err, db.ErrNotFound) {
			return
		}
		if err == nil && build.Template.Kind == model.KindRecipe {
			wanted[name] = build
		}
		if old, had := s.pooled[name]; had && old != wanted[name].ID {
			s.Pools.Drop(old)
			delete(s.pooled, name)
		}
	}
	for name, build := range wanted {
		s.pooled[name] = build.ID
		pools := s.sizedPoolsOf(name)
		if count, chosen := s.PoolSizes[name]; chosen {
			pools = append(pools, SizedPool{Count: count})
		}
		s.setPools(build.Source(), pools)
	}
}
