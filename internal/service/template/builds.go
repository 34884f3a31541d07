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
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template/build"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

// The limits of one project.
const (
	maxTemplates     = 10_000
	maxRunningBuilds = 100
)

// quickBuild is long enough for a build that is wholly cached.
const quickBuild = 100 * time.Millisecond

// runningBuild is a project's build that is running or waiting for a slot. Its status is stored, as a model.Attempt.
type runningBuild struct {
	model.Attempt
	plan   Plan
	log    *buildLog
	cancel context.CancelCauseFunc
	// quick ends with the build, or after quickBuild if that comes first.
	quick context.Context
	// projectSlots is shared by the builds of one project.
	projectSlots *semaphore.Weighted
}

// RequestBuild records a build of the template with that name, and adds the template if there is none.
// The build waits for StartBuild. Zeros in size, and an empty runtime, default to the origin's.
func (s *Service) RequestBuild(
	ctx context.Context, project, name string, tags []string, size model.Size, runtimeName string,
) (model.Attempt, error) {
	ref, err := parseReference(project, name)
	if err != nil {
		return model.Attempt{}, err
	}
	// The last two are segments of the API's own paths.
	if s.builtIns[ref.name] != nil || ref.name == "aliases" || ref.name == "tags" {
		return model.Attempt{}, apierr.New(apierr.Invalid, "the name %s is Cubby's own; choose another for the template",
			ref.name)
	}
	if ref.tag != "" || len(tags) == 0 {
		tags = append(slices.Clip(tags), ref.tagOrDefault())
	}
	if tags, err = parseTags(tags); err != nil {
		return model.Attempt{}, err
	}
	if err := sandbox.CheckSize(sandbox.OverlaySize(sandbox.DefaultSize, size)); err != nil {
		return model.Attempt{}, err
	}
	if err := s.Store.CheckStorage(ctx, project); err != nil {
		return model.Attempt{}, err
	}
	runtimeName, err = sandbox.ParseRuntime(runtimeName)
	if runtimeName != "" {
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
		ID: uuid.NewString(), Template: template, CreatedAt: model.Now(),
		Size: size, Runtime: runtimeName, Tags: tags,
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
	switch {
	case err != nil:
		return model.Attempt{}, err
	case len(found) == 0:
		return model.Attempt{}, apierr.New(apierr.NotFound, "build %.100q of template %s was not found", buildID, template.Name)
	}
	return found[0], nil
}

// StartBuild starts a requested build with its plan, and returns without waiting for it.
func (s *Service) StartBuild(ctx context.Context, record model.Attempt, plan Plan) error {
	if record.Status != model.AttemptWaiting {
		return errStarted(record)
	}
	if err := plan.check(); err != nil {
		return apierr.New(apierr.Invalid, "%w", err)
	}
	if err := s.precheckRuntime(ctx, record, plan); err != nil {
		return err
	}
	leave, err := s.work.Enter()
	if err != nil {
		return err
	}
	defer leave()
	s.mu.Lock()
	defer s.mu.Unlock()
	others, slots := s.runningInLocked(record.Template.Project)
	if others >= maxRunningBuilds {
		return apierr.New(apierr.TooMany, "the project has %d builds under way, which is the limit; wait for one to end",
			maxRunningBuilds)
	}
	if err := s.Store.BeginAttempt(ctx, record.ID); errors.Is(err, db.ErrNotFound) {
		return errStarted(record)
	} else if err != nil {
		return err
	}
	running, cancel := context.WithCancelCause(s.ctx)
	log := &buildLog{ctx: s.ctx, store: s.Store, attemptID: record.ID}
	quick, ended := context.WithTimeout(context.Background(), quickBuild)
	a := &runningBuild{Attempt: record, plan: plan, log: log, cancel: cancel, quick: quick, projectSlots: slots}
	s.running[a.ID] = a
	s.work.Continue(func() {
		defer ended()
		s.runBuild(running, a)
	})
	return nil
}

// AwaitQuickBuild gives a build that has just started a moment to end. The SDKs ask for its status at once,
// and would otherwise sleep for 200 ms before they learn of a cached build's end.
func (s *Service) AwaitQuickBuild(project, buildID string) {
	s.mu.Lock()
	a := s.running[buildID]
	s.mu.Unlock()
	if a != nil && a.Template.Project == project {
		<-a.quick.Done()
	}
}

// checkRuntime rejects a runtime that the project may not use, or that this host cannot run.
func (s *Service) checkRuntime(ctx context.Context, projectID, name string) error {
	if err := project.CheckRuntime(projectID, name); err != nil {
		return err
	}
	return s.Runtimes.Check(ctx, name)
}

// precheckRuntime rejects now what chooseRuntime would reject later. The build reports any other problem with the origin.
func (s *Service) precheckRuntime(ctx context.Context, record model.Attempt, plan Plan) error {
	projectID, name := record.Template.Project, record.Runtime
	if name == "" && plan.FromTemplate != "" {
		name, _ = s.RuntimeOf(ctx, projectID, plan.FromTemplate)
	}
	return s.checkRuntime(ctx, projectID, cmp.Or(name, s.Runtime))
}

func errStarted(record model.Attempt) error {
	return apierr.New(apierr.Conflict, "build %s has been started already; request a new one", record.ID)
}

func (s *Service) runningInLocked(project string) (count int, slots *semaphore.Weighted) {
	slots = semaphore.NewWeighted(int64(s.MaxBuilds))
	for _, each := range s.running {
		if each.Template.Project == project {
			count, slots = count+1, each.projectSlots
		}
	}
	return count, slots
}

// CancelBuild fails a build, unless it has ended.
func (s *Service) CancelBuild(ctx context.Context, record model.Attempt) error {
	cause := errors.New("the build was cancelled")
	if s.interrupt(cause, func(each model.Attempt) bool { return each.ID == record.ID }) {
		return nil
	}
	return s.Store.FailAttempt(ctx, record.ID, "", cause.Error())
}

// interrupt cancels the running builds that match, and reports whether there were any.
func (s *Service) interrupt(cause error, match func(model.Attempt) bool) (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, each := range s.running {
		if match(each.Attempt) {
			each.cancel(cause)
			found = true
		}
	}
	return found
}

// runBuild runs a build to its end. The log is complete before the status says that the build has ended.
func (s *Service) runBuild(ctx context.Context, a *runningBuild) {
	defer func() {
		a.cancel(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, a.ID)
	}()
	err := s.buildWithSlot(ctx, a)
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

func (s *Service) buildWithSlot(ctx context.Context, a *runningBuild) error {
	// A project has at most MaxBuilds builds waiting for the server's slots, so it cannot starve other projects.
	logWait := sync.OnceFunc(func() {
		a.log.info(build.StageBase, fmt.Sprintf("Waiting for its turn: this server runs %d builds at once", s.MaxBuilds))
	})
	for _, limiter := range []*semaphore.Weighted{a.projectSlots, s.slots} {
		if acquire(ctx, limiter, logWait) != nil {
			return context.Cause(ctx)
		}
		defer limiter.Release(1)
	}
	// Not a deadline, which would reach the sandbox as a command's timeout and be reported as that.
	timer := time.AfterFunc(s.BuildTimeout, func() {
		a.cancel(fmt.Errorf("the build took longer than %s, which is this server's limit (--build-timeout)", s.BuildTimeout))
	})
	defer timer.Stop()
	err := s.buildAndRecord(ctx, a)
	if failure, ok := errors.AsType[*build.Failure](err); ok && ctx.Err() != nil {
		failure.Err = context.Cause(ctx)
	}
	return err
}

func acquire(ctx context.Context, slots *semaphore.Weighted, beforeWait func()) error {
	if slots.TryAcquire(1) {
		return nil
	}
	beforeWait()
	return slots.Acquire(ctx, 1)
}
