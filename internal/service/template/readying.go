package template

import (
	"context"
	"maps"
	"slices"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template/build"
	"cubby/internal/util/apierr"
)

// readyingLife is how long the outcome of a readying can be asked for.
const readyingLife = time.Hour

// readyingKey has the name of a built-in template, or else the id of a build.
type readyingKey struct{ template, runtime string }

// readying makes a template quick to start under one runtime. Service.mu guards it.
type readying struct {
	Preparation
	// awaited is the built-in template that had to be built first, if any.
	awaited *builtIn
	endedAt time.Time
}

// PreparationUnder says how far any template has been readied for a runtime on
// this host. With start, it first begins that, unless it is under way.
func (s *Service) PreparationUnder(ctx context.Context, project, name, runtimeName string, start bool) (Preparation, error) {
	runtimeName, err := sandbox.ParseRuntime(runtimeName)
	if err == nil {
		err = s.checkRuntime(ctx, project, runtimeName)
	}
	if err != nil {
		return Preparation{}, err
	}
	var source model.Source
	key, template := readyingKey{runtime: runtimeName}, s.builtInNamed(project, name)
	if template != nil {
		key.template = template.Name
	} else {
		if source, err = s.Resolve(ctx, project, name); err != nil {
			return Preparation{}, err
		}
		if source.Spec.Snapshot.ID != "" {
			return Preparation{}, apierr.New(apierr.Invalid, "%s is a snapshot, and only a template can be prepared", name)
		}
		key.template = source.BuildID
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if under := s.readyings[key]; start && (under == nil || under.Status != Building) {
		if s.ctx.Err() != nil {
			return Preparation{}, errStopping
		}
		s.beginReadying(key, template, source)
	}
	return s.readyings[key].describe(), nil
}

func (r *readying) describe() Preparation {
	if r == nil {
		return Preparation{Status: Absent}
	}
	described := r.Preparation
	if r.awaited != nil {
		r.awaited.mu.Lock()
		defer r.awaited.mu.Unlock()
		described.Progress = slices.Concat(r.awaited.preparation.Progress, r.Progress)
	}
	return described
}

// beginReadying takes a built-in template, or else a source. It needs mu held.
func (s *Service) beginReadying(key readyingKey, template *builtIn, source model.Source) {
	maps.DeleteFunc(s.readyings, func(_ readyingKey, old *readying) bool {
		return old.Status != Building && time.Since(old.endedAt) > readyingLife
	})
	r := &readying{Preparation: Preparation{Status: Building}}
	s.readyings[key] = r
	if template != nil && template.status() != Ready {
		template.wanted.Store(true)
		s.prepare(template)
		r.awaited = template
	}
	s.building.Go(func() {
		var err error
		if template != nil {
			source, err = s.await(s.ctx, template)
		}
		if source.Spec.Runtime = key.runtime; err == nil {
			err = s.ready(source, func(line string) {
				s.mu.Lock()
				defer s.mu.Unlock()
				r.Progress = append(r.Progress, line)
			})
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if r.Status, r.Err, r.endedAt = Ready, err, time.Now(); err != nil {
			r.Status = Failed
		}
	})
}

func (s *Service) ready(source model.Source, report func(line string)) error {
	defer s.Artifacts.Pin(model.MachineSpec{Image: source.Spec.Image})()
	// Like a build, it takes a machine that no quota counts.
	if !s.turns.TryAcquire(1) {
		report("Waiting for its turn among the builds")
		if s.turns.Acquire(s.ctx, 1) != nil {
			return errStopping
		}
	}
	defer s.turns.Release(1)
	report("Preparing the runtime " + source.Spec.Runtime)
	if err := s.Runtimes.Prepare(s.ctx, source.Spec.Runtime); err != nil {
		return err
	}
	report("Starting a first sandbox")
	output := build.NewOutput(func(build.Line) {}, build.StageFinalize)
	if err := s.Warmer.Warm(s.ctx, source, output); err != nil {
		return &build.Failure{What: "starting a first sandbox", Err: err, Output: output.End()}
	}
	return nil
}
