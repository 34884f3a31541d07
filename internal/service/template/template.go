// Package template turns the names that clients use into builds that sandboxes
// can be created from: built-in templates, a project's own, and snapshots.
package template

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"cubby/internal/host/machine"
	"cubby/internal/host/pool"
	"cubby/internal/model"
	"cubby/internal/storage/artifact"
	"cubby/internal/storage/db"
	"cubby/internal/storage/image"
	"cubby/internal/util/apierr"
	"cubby/internal/util/workgroup"
)

type Config struct {
	Store     *db.Store
	Images    *image.Store
	Artifacts *artifact.Store
	Host      *machine.Host
	Runtimes  machine.Runtimes
	Pools     *pool.Pools
	Warmer    *pool.Warmer
	// Cluster is nil on a single server.
	Cluster *Cluster
	// Registries is the transport for the image pulls that projects request.
	Registries http.RoundTripper
	// Runtime is the name of the runtime of a template that names none.
	Runtime string
	// BaseImage is an OCI image to make "base" from, in place of Debian.
	BaseImage string
	// PoolSize is the fewest sandboxes of each built-in template that are kept ready.
	PoolSize int
	// PoolSizes fixes the pools of the templates that it names, as "[project/]name[:tag]".
	PoolSizes map[string]int
	// SizedPools are kept in addition to those pools.
	SizedPools []SizedPool
	// BuildAtStart has the built-in templates built in the background, after base.
	BuildAtStart bool
	// MaxBuilds is how many of the projects' builds run at once, and BuildTimeout how long each may.
	MaxBuilds    int
	BuildTimeout time.Duration
}

// Service builds, finds and deletes templates.
type Service struct {
	Config
	recipes []*builtIn
	// builtIns holds the recipes by name and by alias.
	builtIns map[string]*builtIn

	work *workgroup.Group
	// ctx ends when Close starts. Unlike work's context it has a cause, errStopped, which interrupted builds report.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// slots limits the builds and warm-ups that run at once.
	slots *semaphore.Weighted

	// mu guards running and warmUps. It is locked before a progress's mu.
	mu sync.Mutex
	// running holds the builds that are running or waiting for a slot, by id.
	running map[string]*runningBuild
	warmUps map[warmUpKey]*warmUp

	// retagMu serializes the changes to builds and tags, and guards pooled.
	retagMu sync.Mutex
	// pooled holds the id of the build that each pool's template name now resolves to.
	pooled map[string]string
}

var errStopped = errors.New("the server stopped during the build; start it again, and the finished steps come from the cache")

// TakeOver fails the builds that a project's last leader left, or with "" those of the last server.
func (s *Service) TakeOver(ctx context.Context, project string) error {
	return s.Store.FailAllAttempts(ctx, project, errStopped.Error())
}

// Start begins to prepare the base template.
func Start(ctx context.Context, config Config) (*Service, error) {
	if err := config.checkPoolNames(); err != nil {
		return nil, err
	}
	s := &Service{
		Config:   config,
		work:     workgroup.New(ctx),
		recipes:  recipes(),
		builtIns: map[string]*builtIn{},
		slots:    semaphore.NewWeighted(int64(config.MaxBuilds)),
		running:  map[string]*runningBuild{},
		warmUps:  map[warmUpKey]*warmUp{},
		pooled:   map[string]string{},
	}
	s.ctx, s.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	for _, template := range s.recipes {
		template.state.Status, template.changedAt = Absent, time.Now().UTC()
		for _, name := range template.names() {
			s.builtIns[name] = template
		}
	}
	s.syncPoolsLocked()
	s.prepare(s.builtIns[Base])
	s.work.Go(s.prepareAtStart)
	if s.Cluster != nil {
		s.work.Go(s.followCluster)
	}
	return s, nil
}

// Close stops the running builds and waits for them.
func (s *Service) Close() {
	s.cancel(errStopped)
	s.work.Close()
}

// Resolve finds the build that a project means by text: a built-in one, its
// own, or a public one of another project.
func (s *Service) Resolve(ctx context.Context, project, text string) (model.Source, error) {
	if builtIn := s.builtInNamed(project, text); builtIn != nil {
		return s.resolveBuiltIn(ctx, builtIn)
	}
	owner, ref, err := parseOwnedReference(project, text)
	if err != nil {
		return model.Source{}, err
	}
	var build model.Build
	if owner == project {
		build, err = s.Store.TaggedBuild(ctx, project, ref.name, ref.tagOrDefault())
	}
	if owner != project || errors.Is(err, db.ErrNotFound) {
		build, err = s.Store.PublicBuild(ctx, owner, ref.name, ref.tagOrDefault())
	}
	if errors.Is(err, db.ErrNotFound) {
		return model.Source{}, s.explainMissing(ctx, project, text)
	}
	return build.Source(), err
}

// RuntimeOf returns a template's runtime. Unlike Resolve, it does not need a built-in template to be ready.
func (s *Service) RuntimeOf(ctx context.Context, project, text string) (string, error) {
	if s.builtInNamed(project, text) != nil {
		return s.Runtime, nil
	}
	source, err := s.Resolve(ctx, project, text)
	return source.Spec.Runtime, err
}

func (s *Service) builtInNamed(project, text string) *builtIn {
	if ref, _ := parseReference(project, text); ref.tagOrDefault() == DefaultTag {
		return s.builtIns[ref.name]
	}
	return nil
}

func (s *Service) explainMissing(ctx context.Context, project, text string) error {
	template, ref, err := s.find(ctx, project, text)
	if err != nil || template.Kind == model.KindSnapshot {
		return NotFound(text)
	}
	return apierr.New(apierr.NotFound,
		"a finished build of template %s with the tag %s was not found; `cubby template logs %[1]s` shows its latest build",
		template.Name, ref.tagOrDefault())
}

// find looks up one of the project's own templates or snapshots.
func (s *Service) find(ctx context.Context, project, text string) (model.TemplateDetail, reference, error) {
	ref, err := parseReference(project, text)
	if err != nil {
		return model.TemplateDetail{}, ref, NotFound(text)
	}
	if s.builtIns[ref.name] != nil {
		return model.TemplateDetail{}, ref, apierr.New(apierr.Invalid,
			"%s is built in, so it cannot be changed or deleted, and has no builds of the project's", ref.name)
	}
	template, err := s.Store.Template(ctx, project, ref.name)
	if errors.Is(err, db.ErrNotFound) {
		err = NotFound(text)
	}
	return template, ref, err
}
