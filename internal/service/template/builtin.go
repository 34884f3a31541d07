package template

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/template/build"
	"cubby/internal/storage/image"
	"cubby/internal/util/apierr"
)

// Base is the name of the template that needs no other.
const Base = "base"

// builtIn is a template that every project sees. It has no record: its image
// is found again in the image store's cache.
type builtIn struct {
	name    string
	aliases []string
	size    model.Size
	// steps run on top of base, and see the host's own package sources.
	steps []build.Step
	// onRequest keeps the server from building the template until somebody asks for it.
	onRequest bool
	// requested is set once somebody asks for the template. Its build then no longer runs in the background.
	requested atomic.Bool

	progress
	// source is written while the status is Building, and read while it is Ready.
	source model.Source
}

// prepareAtStart prepares, one at a time, the built-in templates that should not wait for a request.
func (s *Service) prepareAtStart() {
	if _, err := s.await(s.ctx, s.builtIns[Base]); err != nil {
		return
	}
	for _, template := range s.recipes[1:] {
		if s.preparesAtStart(template) {
			_, _ = s.await(s.ctx, template) // A failure is logged, and returned to whoever asks for the template.
		}
	}
}

// preparesAtStart reports whether the server prepares a template without being asked.
func (s *Service) preparesAtStart(template *builtIn) bool {
	own := s.ownPool(template)
	hasPool := !own.grows && own.Count > 0 || len(s.sizedPoolsOf(template.names()...)) > 0
	return hasPool || s.BuildAtStart && (!template.onRequest || s.isBuilt(template))
}

func (t *builtIn) names() []string { return append([]string{t.name}, t.aliases...) }

// Preparation returns the progress of a built-in template. With start, it first
// begins the build, unless that is done or in progress.
func (s *Service) Preparation(name string, start bool) (Preparation, error) {
	ref, _ := parseReference(project.Default, name)
	template := s.builtIns[ref.name]
	if template == nil {
		return Preparation{}, apierr.New(apierr.NotFound, "no built-in template is named %.200q; there are %s",
			name, strings.Join(slices.Sorted(maps.Keys(s.builtIns)), ", "))
	}
	if start {
		template.requested.Store(true)
		s.rebuildIfDamaged(s.ctx, template)
		s.prepare(template)
	}
	return template.current(), nil
}

// Healthy returns why sandboxes cannot be created yet, or nil.
func (s *Service) Healthy() error {
	_, err := s.builtIns[Base].sourceIfReady()
	return err
}

// resolveBuiltIn waits only for a template whose image is built and that still needs its warm-up.
func (s *Service) resolveBuiltIn(ctx context.Context, template *builtIn) (model.Source, error) {
	s.rebuildIfDamaged(ctx, template)
	source, err := template.sourceIfReady()
	if err == nil || template.name == Base && template.status() == Failed {
		return source, err
	}
	if template.name != Base {
		_, _ = s.resolveBuiltIn(ctx, s.builtIns[Base]) // The cache key of this template depends on base's image.
	}
	template.requested.Store(true)
	if s.isBuilt(template) {
		return s.await(ctx, template)
	}
	// Start a template that prepareAtStart has not reached yet. A failed one is not retried by every create.
	if s.preparesAtStart(template) && template.status() == Absent {
		s.prepare(template)
	}
	return template.sourceIfReady()
}

// rebuildIfDamaged rebuilds a template whose image is damaged. A node of a cluster fetches the bucket's copy instead.
func (s *Service) rebuildIfDamaged(ctx context.Context, template *builtIn) {
	source, err := template.sourceIfReady()
	if err != nil || s.Cluster != nil || !errors.Is(s.Images.Check(ctx, source.Spec.Image), image.ErrDamaged) {
		return
	}
	template.mu.Lock()
	if template.state.Status == Ready && template.source.BuildID == source.BuildID {
		slog.Error("a template's image is damaged, and is built again", "template", template.name)
		template.state.Status = Absent
	}
	template.mu.Unlock()
	s.Pools.Drop(source.BuildID)
	s.prepare(template)
}

// await prepares a template, and waits for the result.
func (s *Service) await(ctx context.Context, template *builtIn) (model.Source, error) {
	s.rebuildIfDamaged(ctx, template)
	select {
	case <-s.prepare(template):
		return template.sourceIfReady()
	case <-ctx.Done():
		return model.Source{}, context.Cause(ctx)
	}
}

// prepare starts to build a template, unless it is built or being built. The channel is closed when the build ends.
func (s *Service) prepare(template *builtIn) <-chan struct{} {
	return template.start(s.work, func() (err error) {
		if template.source, err = s.makeBuiltIn(template); err == nil {
			slog.Info("template ready", "template", template.name)
		} else if s.ctx.Err() == nil {
			slog.Error("cannot build a template", "template", template.name, "error", err)
		}
		return err
	})
}

func (t *builtIn) report(line string) {
	slog.Info(line, "template", t.name)
	t.add(line)
}

// ReadyBuiltIns lists the built-in templates that can be used now, which have no records.
func (s *Service) ReadyBuiltIns() (sources []model.Source) {
	for _, template := range s.recipes {
		if source, err := template.sourceIfReady(); err == nil {
			sources = append(sources, source)
		}
	}
	return sources
}

func (t *builtIn) sourceIfReady() (model.Source, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var notReady *apierr.Error
	switch t.state.Status {
	case Ready:
		return t.source, nil
	case Building:
		latest := "starting"
		if lines := t.state.Progress; len(lines) > 0 {
			latest = lines[len(lines)-1]
		}
		notReady = apierr.New(apierr.Unavailable,
			"template %s is being built (%s; %s so far); `cubby template prepare %[1]s` waits for it",
			t.name, latest, time.Since(t.changedAt).Round(time.Second))
	case Failed:
		notReady = apierr.New(apierr.Unavailable,
			"template %s could not be built: %w; `cubby template prepare %[1]s` tries again", t.name, t.state.Err)
	default:
		notReady = apierr.New(apierr.Unavailable, "template %s is not built yet: run `cubby template prepare %[1]s`", t.name)
	}
	return model.Source{}, notReady.WithCode("template_not_ready")
}
