package template

import (
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template/build"
	"cubby/internal/util/apierr"
	"cubby/internal/util/workgroup"
)

// warmUpRetention is how long the result of a warm-up can be queried.
const warmUpRetention = time.Hour

// warmUpKey has the name of a built-in template, or else the id of a build.
type warmUpKey struct{ template, runtime string }

// warmUp prepares a runtime and takes a template's memory snapshot under it, so that its sandboxes start quickly.
type warmUp struct {
	progress
	// awaited is the built-in template that had to be built first, if any.
	awaited *builtIn
}

// PreparationUnder returns the progress of any template's warm-up under a runtime on
// this host. With start, it first begins the warm-up, unless one is in progress.
func (s *Service) PreparationUnder(ctx context.Context, project, name, runtimeName string, start bool) (Preparation, error) {
	runtimeName, err := sandbox.ParseRuntime(runtimeName)
	if err == nil {
		err = s.checkRuntime(ctx, project, runtimeName)
	}
	if err != nil {
		return Preparation{}, err
	}
	var source model.Source
	key, template := warmUpKey{runtime: runtimeName}, s.builtInNamed(project, name)
	if template != nil {
		key.template = template.name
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
	if start && s.warmUps[key].describe().Status != Building {
		if s.ctx.Err() != nil {
			return Preparation{}, workgroup.ErrStopping
		}
		s.beginWarmUpLocked(key, template, source)
	}
	return s.warmUps[key].describe(), nil
}

func (w *warmUp) describe() Preparation {
	if w == nil {
		return Preparation{Status: Absent}
	}
	described := w.current()
	if w.awaited != nil {
		described.Progress = slices.Concat(w.awaited.current().Progress, described.Progress)
	}
	return described
}

// beginWarmUpLocked warms up a built-in template, or the source if template is nil.
func (s *Service) beginWarmUpLocked(key warmUpKey, template *builtIn, source model.Source) {
	maps.DeleteFunc(s.warmUps, func(_ warmUpKey, old *warmUp) bool { return old.endedLongerAgo(warmUpRetention) })
	w := new(warmUp)
	s.warmUps[key] = w
	if template != nil && template.status() != Ready {
		template.requested.Store(true)
		s.prepare(template)
		w.awaited = template
	}
	w.start(s.work, func() (err error) {
		if template != nil {
			if source, err = s.await(s.ctx, template); err != nil {
				return err
			}
		}
		source.Spec.Runtime = key.runtime
		return s.runWarmUp(source, w.add)
	})
}

func (s *Service) runWarmUp(source model.Source, report func(line string)) error {
	defer s.Artifacts.Pin(model.MachineSpec{Image: source.Spec.Image})()
	// Like a build, a warm-up takes a machine that no quota counts, so it needs a build slot.
	if acquire(s.ctx, s.slots, func() { report("Waiting for its turn among the builds") }) != nil {
		return workgroup.ErrStopping
	}
	defer s.slots.Release(1)
	report("Preparing the runtime " + source.Spec.Runtime)
	if err := s.Runtimes.Prepare(s.ctx, source.Spec.Runtime); err != nil {
		return err
	}
	report("Starting a first sandbox")
	return s.warm(source, "starting a first sandbox")
}

// warm takes a warm snapshot that has no build log. A failure is described as what.
func (s *Service) warm(source model.Source, what string) error {
	return build.Log(func(build.Line) {}).Capture(build.StageFinalize, what, func(output io.Writer) error {
		return s.Warmer.Warm(s.ctx, source, output)
	})
}
