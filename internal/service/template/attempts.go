package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"

	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template/build"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

// The limits of one project.
const (
	maxTemplates = 10_000
	maxUnderWay  = 100
)

// attempt is a build that is under way.
type attempt struct {
	model.Attempt
	plan   Plan
	log    *journal
	cancel context.CancelCauseFunc
	// projectTurns is shared by the attempts of one project.
	projectTurns *semaphore.Weighted
}

// RequestBuild opens a build of the template with that name, which it adds if
// there is none. The build waits for StartBuild. Zeros in size, and an empty
// runtime, take the origin's.
func (s *Service) RequestBuild(ctx context.Context, project, name string, tags []string, size model.Size, runtimeName string) (model.Attempt, error) {
	ref, err := parseReference(project, name)
	if err != nil {
		return model.Attempt{}, err
	}
	// The API's paths give the last two another meaning.
	if s.builtIns[ref.name] != nil || ref.name == "aliases" || ref.name == "tags" {
		return model.Attempt{}, apierr.New(apierr.Invalid, "the name %s is Cubby's own; choose another for the template", ref.name)
	}
	if ref.tag != "" || len(tags) == 0 {
		tags = append(slices.Clip(tags), ref.tagOrDefault())
	}
	if tags, err = parseTags(tags); err != nil {
		return model.Attempt{}, err
	}
	if err := cmp.Or(sandbox.CheckSize(sandbox.OverlaySize(sandbox.DefaultSize, size)), s.Store.CheckStorage(ctx, project)); err != nil {
		return model.Attempt{}, err
	}
	if runtimeName, err = sandbox.ParseRuntime(runtimeName); runtimeName != "" {
		err = s.checkRuntime(ctx, project, runtimeName)
	}
	if err != nil {
		return model.Attempt{}, err
	}
	template, err := s.templateToBuild(ctx, project, ref.name)
	if err != nil {
		return model.Attempt{}, err
	}
	added, err := s.Store.AddAttempt(ctx, model.Attempt{
		ID: uuid.NewString(), Template: template, CreatedAt: time.Now().UTC().Truncate(time.Microsecond), Size: size, Runtime: runtimeName, Tags: tags,
	})
	if errors.Is(err, db.ErrNameTaken) {
		err = apierr.New(apierr.Conflict, "%s names a snapshot or another template; choose another for the template", ref.name)
	}
	return added, err
}

func (s *Service) templateToBuild(ctx context.Context, project, idOrName string) (model.Template, error) {
	template := model.Template{ID: ids.New(), Project: project, Name: idOrName, Kind: model.KindRecipe}
	existing, err := s.Store.Template(ctx, project, idOrName)
	if !errors.Is(err, db.ErrNotFound) {
		template.Name = existing.Name
		return template, err
	}
	count, err := s.Store.CountTemplates(ctx, project)
	if count >= maxTemplates {
		err = apierr.New(apierr.Conflict, "the project has %d templates, which is the limit; delete some", count)
	}
	return template, err
}

// Attempt finds one build of a project's template, finished or not.
func (s *Service) Attempt(ctx context.Context, project, name, buildID string) (model.Attempt, error) {
	template, _, err := s.find(ctx, project, name)
	if err != nil {
		return model.Attempt{}, err
	}
	found, _, err := s.Store.Attempts(ctx, template.Template, db.AttemptFilter{ID: buildID}, db.Page{})
	if len(found) == 0 {
		return model.Attempt{}, cmp.Or[error](err, apierr.New(apierr.NotFound, "build %.100q of template %s was not found", buildID, template.Name))
	}
	return found[0], err
}

// StartBuild gives a waiting build its plan, and returns without waiting for it.
func (s *Service) StartBuild(ctx context.Context, record model.Attempt, plan Plan) error {
	if record.Status != model.AttemptWaiting {
		return errStarted(record)
	}
	if err := plan.check(); err != nil {
		return apierr.New(apierr.Invalid, "%w", err)
	}
	if err := s.foreseeRuntime(ctx, record, plan); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return errStopping
	}
	others, turns := s.underWayIn(record.Template.Project)
	if others >= maxUnderWay {
		return apierr.New(apierr.TooMany, "the project has %d builds under way, which is the limit; wait for one to end", maxUnderWay)
	}
	if err := s.Store.BeginAttempt(ctx, record.ID); errors.Is(err, db.ErrNotFound) {
		return errStarted(record)
	} else if err != nil {
		return err
	}
	running, cancel := context.WithCancelCause(s.ctx)
	a := &attempt{Attempt: record, plan: plan, log: &journal{ctx: s.ctx, store: s.Store, attemptID: record.ID}, cancel: cancel, projectTurns: turns}
	s.underWay[a.ID] = a
	s.building.Go(func() { s.conduct(running, a) })
	return nil
}

func errStarted(record model.Attempt) error {
	return apierr.New(apierr.Conflict, "build %s has been started already; request a new one", record.ID)
}

func (s *Service) underWayIn(project string) (count int, turns *semaphore.Weighted) {
	turns = semaphore.NewWeighted(int64(s.MaxBuilds))
	for _, each := range s.underWay {
		if each.Template.Project == project {
			count, turns = count+1, each.projectTurns
		}
	}
	return count, turns
}

// CancelBuild ends a build as an error, unless it has ended.
func (s *Service) CancelBuild(ctx context.Context, record model.Attempt) error {
	cause := errors.New("the build was cancelled")
	if s.interrupt(cause, func(each model.Attempt) bool { return each.ID == record.ID }) {
		return nil
	}
	return s.Store.FailAttempt(ctx, record.ID, "", cause.Error())
}

// interrupt stops the builds under way that match, and reports whether there were any.
func (s *Service) interrupt(cause error, match func(model.Attempt) bool) (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, each := range s.underWay {
		if match(each.Attempt) {
			each.cancel(cause)
			found = true
		}
	}
	return found
}

// conduct takes an attempt to its end. Its log is whole before its status says so.
func (s *Service) conduct(ctx context.Context, a *attempt) {
	defer func() {
		a.cancel(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.underWay, a.ID)
	}()
	err := s.inTurn(ctx, a)
	if err == nil {
		return
	}
	var stage string
	if failure, ok := errors.AsType[*build.Failure](err); ok {
		stage = failure.Stage
	}
	reason := a.log.hideSecrets(err.Error())
	headline, _, _ := strings.Cut(reason, "\n")
	a.log.add(build.Line{Stage: stage, Level: "error", Text: headline})
	a.log.flush()
	if err := apierr.RetryOutages(s.ctx, func() error { return s.Store.FailAttempt(ctx, a.ID, stage, reason) }); err != nil {
		slog.Error("cannot record that a build failed", "build", a.ID, "error", err)
	}
	s.Artifacts.CollectSoon()
}

func (s *Service) inTurn(ctx context.Context, a *attempt) error {
	// A project holds only so many places in the server's line, so it cannot keep the others waiting for long.
	tell := sync.OnceFunc(func() {
		a.log.info(build.StageBase, fmt.Sprintf("Waiting for its turn: this server runs %d builds at once", s.MaxBuilds))
	})
	for _, line := range []*semaphore.Weighted{a.projectTurns, s.turns} {
		if !line.TryAcquire(1) {
			if tell(); line.Acquire(ctx, 1) != nil {
				return context.Cause(ctx)
			}
		}
		defer line.Release(1)
	}
	// Not a deadline, which would reach the sandbox as a command's timeout and be reported as that.
	late := time.AfterFunc(s.BuildTimeout, func() {
		a.cancel(fmt.Errorf("the build took longer than %s, which is this server's limit (--build-timeout)", s.BuildTimeout))
	})
	defer late.Stop()
	err := s.make(ctx, a)
	if failure, ok := errors.AsType[*build.Failure](err); ok && ctx.Err() != nil {
		failure.Err = context.Cause(ctx)
	}
	return err
}
