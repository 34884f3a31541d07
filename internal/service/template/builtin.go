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
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/image"
	"cubby/internal/util/apierr"
)

// Base is the name of the template that needs no other.
const Base = "base"

// builtIn is a template that every project sees. It has no record: its image
// is found again in the image store's cache.
type builtIn struct {
	Recipe
	// requested is set once somebody asks for the template. Its build then no longer runs in the background.
	requested atomic.Bool

	progress
	// source is valid while the status is Ready. progress.mu guards it.
	source model.Source
}

// declareBuiltIns keys them by name and by alias.
func declareBuiltIns() map[string]*builtIn {
	all := map[string]*builtIn{}
	for _, recipe := range append(recipes(), Recipe{Name: Base, Size: sandbox.DefaultSize}) {
		template := &builtIn{Recipe: recipe, progress: progress{state: Preparation{Status: Absent}, changedAt: time.Now().UTC()}}
		for _, name := range append([]string{recipe.Name}, recipe.Aliases...) {
			all[name] = template
		}
	}
	return all
}

// prepareAtStart prepares, one at a time, the built-in templates that should not wait for a request.
func (s *Service) prepareAtStart() {
	if _, err := s.await(s.ctx, s.builtIns[Base]); err != nil {
		return
	}
	for _, recipe := range recipes() {
		template := s.builtIns[recipe.Name]
		if s.preparesAtStart(template) {
			_, _ = s.await(s.ctx, template) // A failure is logged, and returned to whoever asks for the template.
		}
	}
}

// preparesAtStart reports whether the server prepares a template without being asked.
func (s *Service) preparesAtStart(template *builtIn) bool {
	size, _ := s.chosenPoolSize(template.names()...)
	hasPool := size > 0 || len(s.sizedPoolsOf(template.names()...)) > 0
	return hasPool || s.BuildAtStart && (!template.OnRequest || s.isBuilt(template))
}

func (t *builtIn) names() []string { return append([]string{t.Name}, t.Aliases...) }

func (s *Service) chosenPoolSize(names ...string) (size int, chosen bool) {
	for _, name := range names {
		if size, chosen = s.PoolSizes[name]; chosen {
			break
		}
	}
	return size, chosen
}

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
	if err == nil || template.Name == Base && template.status() == Failed {
		return source, err
	}
	if template.Name != Base {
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
		slog.Error("a template's image is damaged, and is built again", "template", template.Name)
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
	template.mu.Lock()
	defer template.mu.Unlock()
	if status := template.state.Status; status == Building || status == Ready {
		return template.done
	}
	template.beginLocked()
	leave, err := s.work.Enter()
	if err != nil {
		template.finishLocked(errStopped)
		return template.done
	}
	go func() {
		defer leave()
		source, err := s.makeBuiltIn(template)
		template.mu.Lock()
		defer template.mu.Unlock()
		defer template.finishLocked(err)
		if err == nil {
			template.source = source
			slog.Info("template ready", "template", template.Name)
		} else if s.ctx.Err() == nil {
			slog.Error("cannot build a template", "template", template.Name, "error", err)
		}
	}()
	return template.done
}

func (t *builtIn) report(line string) {
	slog.Info(line, "template", t.Name)
	t.add(line)
}

func (s *Service) isBuiltInImage(digest string) bool {
	for _, template := range s.builtIns {
		if source, err := template.sourceIfReady(); err == nil && source.Spec.Image == digest {
			return true
		}
	}
	return false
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
			t.Name, latest, time.Since(t.changedAt).Round(time.Second))
	case Failed:
		notReady = apierr.New(apierr.Unavailable,
			"template %s could not be built: %w; `cubby template prepare %[1]s` tries again", t.Name, t.state.Err)
	default:
		notReady = apierr.New(apierr.Unavailable, "template %s is not built yet: run `cubby template prepare %[1]s`", t.Name)
	}
	return model.Source{}, notReady.WithCode("template_not_ready")
}
