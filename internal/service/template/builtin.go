package template

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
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

// Status is how far a built-in template has come.
type Status string

// The statuses, as the API spells them.
const (
	Absent   Status = "absent"
	Building Status = "building"
	Ready    Status = "ready"
	Failed   Status = "error"
)

// Preparation is the latest attempt to make a built-in template.
type Preparation struct {
	Status   Status
	Progress []string
	Err      error
}

// builtIn is a template that every project sees. It has no record: its image
// is found again in the image store's cache.
type builtIn struct {
	Recipe
	// wanted is set once somebody asks for it, and its build then yields to nobody.
	wanted atomic.Bool

	mu          sync.Mutex
	preparation Preparation
	// ended is closed when the latest attempt ends.
	ended     chan struct{}
	source    model.Source
	changedAt time.Time
}

// declareBuiltIns keys them by name and by alias.
func declareBuiltIns() map[string]*builtIn {
	all := map[string]*builtIn{}
	for _, recipe := range append(recipes(), Recipe{Name: Base, Size: sandbox.DefaultSize}) {
		template := &builtIn{Recipe: recipe, preparation: Preparation{Status: Absent}, changedAt: time.Now().UTC()}
		for _, name := range append([]string{recipe.Name}, recipe.Aliases...) {
			all[name] = template
		}
	}
	return all
}

// prepareUnasked readies, one at a time, the built-in templates that should not wait for a request.
func (s *Service) prepareUnasked() {
	if _, err := s.await(s.ctx, s.builtIns[Base]); err != nil {
		return
	}
	for _, recipe := range recipes() {
		template := s.builtIns[recipe.Name]
		if s.isDue(template) {
			_, _ = s.await(s.ctx, template) // A failure is logged, and told to whoever asks for the template.
		}
	}
}

// isDue reports whether the server readies a template without being asked.
func (s *Service) isDue(template *builtIn) bool {
	size, _ := s.chosenPoolSize(template.names()...)
	return size > 0 || len(s.sizedPoolsOf(template.names()...)) > 0 || s.BuildUnasked && (!template.OnRequest || s.isBuilt(template))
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

// Preparation says how far a built-in template has come. With start, it first
// begins to build it, unless that is done or under way.
func (s *Service) Preparation(name string, start bool) (Preparation, error) {
	ref, _ := parseReference(project.Default, name)
	template := s.builtIns[ref.name]
	if template == nil {
		return Preparation{}, apierr.New(apierr.NotFound, "no built-in template is named %.200q; there are %s",
			name, strings.Join(slices.Sorted(maps.Keys(s.builtIns)), ", "))
	}
	if start {
		template.wanted.Store(true)
		s.remakeIfDamaged(s.ctx, template)
		s.prepare(template)
	}
	template.mu.Lock()
	defer template.mu.Unlock()
	return template.preparation, nil
}

// Healthy says why sandboxes cannot be created yet, if they cannot.
func (s *Service) Healthy() error {
	_, err := s.builtIns[Base].sourceIfReady()
	return err
}

// resolveBuiltIn waits only for a template that is built already, and has yet to be started.
func (s *Service) resolveBuiltIn(ctx context.Context, template *builtIn) (model.Source, error) {
	s.remakeIfDamaged(ctx, template)
	source, err := template.sourceIfReady()
	if err == nil || template.Name == Base && template.status() == Failed {
		return source, err
	}
	if template.Name != Base {
		_, _ = s.resolveBuiltIn(ctx, s.builtIns[Base]) // Its image says whether this one is built.
	}
	template.wanted.Store(true)
	if s.isBuilt(template) {
		return s.await(ctx, template)
	}
	// One whose turn has not come yet is no less on its way. A failed one is not tried again by every create.
	if s.isDue(template) && template.status() == Absent {
		s.prepare(template)
	}
	return template.sourceIfReady()
}

// remakeIfDamaged has a template built again whose image is damaged. A node of a cluster takes the bucket's instead.
func (s *Service) remakeIfDamaged(ctx context.Context, template *builtIn) {
	source, err := template.sourceIfReady()
	if err != nil || s.Cluster != nil || !errors.Is(s.Images.Check(ctx, source.Spec.Image), image.ErrDamaged) {
		return
	}
	template.mu.Lock()
	if template.preparation.Status == Ready && template.source.BuildID == source.BuildID {
		slog.Error("a template's image is damaged, and is built again", "template", template.Name)
		template.preparation.Status = Absent
	}
	template.mu.Unlock()
	s.Pools.Drop(source.BuildID)
	s.prepare(template)
}

// await prepares a template, and waits for the end of that.
func (s *Service) await(ctx context.Context, template *builtIn) (model.Source, error) {
	s.remakeIfDamaged(ctx, template)
	select {
	case <-s.prepare(template):
		return template.sourceIfReady()
	case <-ctx.Done():
		return model.Source{}, context.Cause(ctx)
	}
}

func (s *Service) prepare(template *builtIn) (ended <-chan struct{}) {
	template.mu.Lock()
	defer template.mu.Unlock()
	if status := template.preparation.Status; status == Building || status == Ready {
		return template.ended
	}
	template.preparation, template.ended = Preparation{Status: Building}, make(chan struct{})
	template.changedAt = time.Now().UTC()
	s.building.Go(func() {
		source, err := s.makeBuiltIn(template)
		template.mu.Lock()
		defer template.mu.Unlock()
		defer close(template.ended)
		template.changedAt = time.Now().UTC()
		if err != nil {
			template.preparation.Status, template.preparation.Err = Failed, err
			if s.ctx.Err() == nil {
				slog.Error("cannot build a template", "template", template.Name, "error", err)
			}
			return
		}
		template.preparation.Status, template.source = Ready, source
		slog.Info("template ready", "template", template.Name)
	})
	return template.ended
}

func (t *builtIn) status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.preparation.Status
}

func (t *builtIn) report(line string) {
	slog.Info(line, "template", t.Name)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.preparation.Progress = append(t.preparation.Progress, line)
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
	var refusal *apierr.Error
	switch progress := t.preparation.Progress; t.preparation.Status {
	case Ready:
		return t.source, nil
	case Building:
		latest := "starting"
		if len(progress) > 0 {
			latest = progress[len(progress)-1]
		}
		refusal = apierr.New(apierr.Unavailable, "template %s is being built (%s; %s so far); `cubby template prepare %[1]s` waits for it",
			t.Name, latest, time.Since(t.changedAt).Round(time.Second))
	case Failed:
		refusal = apierr.New(apierr.Unavailable, "template %s could not be built: %w; `cubby template prepare %[1]s` tries again", t.Name, t.preparation.Err)
	default:
		refusal = apierr.New(apierr.Unavailable, "template %s is not built yet: run `cubby template prepare %[1]s`", t.Name)
	}
	return model.Source{}, refusal.WithCode("template_not_ready")
}
