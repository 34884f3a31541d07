// Package execute runs a command or code in one call: it provides the sandbox,
// does the work, and cleans up.
//
// It keeps no timers. A sandbox's own deadline is its idle timeout and its
// interval, so cleanup survives whatever sandboxes do.
package execute

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"cubby/internal/host/workdir"
	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

const (
	codeTemplate = "code-interpreter-v1"
	// overhead is the longest that a call takes besides its timeout.
	overhead = 2*transferTimeout + killTimeout + settleTimeout
)

// Config is what a Service is made from.
type Config struct {
	Store     *db.Store
	Sandboxes sandbox.Service
	Profiles  *policy.Service
}

// Service is safe for concurrent use.
type Service struct {
	Config

	// closing ends when Close starts.
	closing  context.Context
	cancel   context.CancelFunc
	underWay sync.WaitGroup

	// mu guards busy, and the start of calls against Close. Nothing slow happens under it.
	mu sync.Mutex
	// busy holds the sessions that have a request under way.
	busy map[db.ExecuteSessionKey]*session
}

var errStopping = apierr.New(apierr.Unavailable, "the server is stopping, so the call did not finish")

// New returns a service with no calls under way.
func New(config Config) *Service {
	s := &Service{Config: config, busy: map[db.ExecuteSessionKey]*session{}}
	s.closing, s.cancel = context.WithCancel(context.Background())
	return s
}

// Close stops the calls under way, whose answers could reach nobody, and cleans up after them.
func (s *Service) Close() error {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.underWay.Wait()
	return nil
}

// Execute makes one call. Ending ctx stops the command or code.
func (s *Service) Execute(ctx context.Context, caller project.Caller, request rest.ExecuteRequest) (rest.ExecuteResponse, error) {
	s.mu.Lock()
	if s.closing.Err() != nil {
		s.mu.Unlock()
		return rest.ExecuteResponse{}, errStopping
	}
	s.underWay.Add(1)
	s.mu.Unlock()
	defer s.underWay.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.closing, cancel)()
	answer, err := s.execute(ctx, caller, request)
	if err != nil && s.closing.Err() != nil {
		err = errStopping
	}
	return answer, err
}

func (s *Service) execute(ctx context.Context, caller project.Caller, request rest.ExecuteRequest) (rest.ExecuteResponse, error) {
	chosen, err := s.Profiles.Choose(caller, request.Profile)
	if err != nil {
		return rest.ExecuteResponse{}, err
	}
	lifetime, sessions := s.Sandboxes.MaxLifetime(), chosen.SessionPolicy()
	if chosen != nil {
		request.Profile, request.Template = chosen.Name, cmp.Or(request.Template, chosen.Template)
		lifetime = min(lifetime, cmp.Or(chosen.MaxLifetime, lifetime))
	}
	c, err := check(request, cleanup{string(sessions.Cleanup), sessions.IdleTime, sessions.Interval}, lifetime)
	if err != nil {
		return rest.ExecuteResponse{}, err
	}
	// Should the server die during the call, the sandbox goes at this deadline.
	c.span = min(max(c.timeout+overhead, c.cleanup.keep(0)), lifetime)
	if c.cleanup.policy != afterEachCall {
		return s.executeInSession(ctx, caller, c)
	}
	record, err := s.create(ctx, caller, c, nil)
	if err != nil {
		return rest.ExecuteResponse{}, err
	}
	defer s.clean(ctx, record, 0)
	return s.perform(ctx, c, record, true)
}

func (s *Service) create(ctx context.Context, caller project.Caller, c call, metadata map[string]string) (model.Sandbox, error) {
	admitted, err := s.Profiles.Admit(ctx, caller, policy.Request{
		Profile: c.Profile, Template: c.template(), Runtime: c.Runtime,
		Request: sandbox.CreateRequest{Timeout: &c.span, Settings: model.Settings{Metadata: metadata}},
	})
	if err != nil {
		return model.Sandbox{}, err
	}
	return s.Sandboxes.Create(ctx, admitted.Request)
}

func (c call) template() string {
	if c.Code != "" {
		return cmp.Or(c.Template, codeTemplate)
	}
	return cmp.Or(c.Template, template.Base)
}

// clean destroys a sandbox, once it has waited for as long as keep.
func (s *Service) clean(ctx context.Context, record model.Sandbox, keep time.Duration) {
	ctx = context.WithoutCancel(ctx)
	var err error
	if keep > 0 {
		err = s.Sandboxes.SetTimeout(ctx, record.Project, record.ID, keep)
	} else {
		err = s.Sandboxes.Discard(ctx, record.Project, record.ID)
	}
	if err != nil && !apierr.Is(err, apierr.NotFound) {
		slog.Warn("cannot clean up after a call; the sandbox stays until its deadline", "sandbox", record.ID, "error", err)
	}
}

func (s *Service) perform(ctx context.Context, c call, record model.Sandbox, isNew bool) (rest.ExecuteResponse, error) {
	guest, err := s.Sandboxes.Agent(ctx, record)
	if err != nil && !apierr.Is(err, apierr.NotFound) { // Nothing has run, so the caller can try again.
		return rest.ExecuteResponse{}, err
	}
	r, began := run{call: c, dir: workdir.Dir{Guest: guest, Path: record.Spec.Workdir}}, time.Now()
	if err == nil {
		err = r.perform(ctx)
	}
	if err != nil {
		return rest.ExecuteResponse{}, s.explain(ctx, record, began, err)
	}
	if len(r.answer.ArtifactsOmitted) > 0 && s.interruption(ctx, record, began) != "" {
		// The outcome is known, and the artifacts were saved with the sandbox.
		if r.dir.Guest, err = s.Sandboxes.Agent(ctx, record); err == nil {
			r.readArtifacts(ctx)
		} else {
			r.blameOmissions(err)
		}
	}
	r.answer.SandboxID, r.answer.NewSandbox = record.ID, isNew
	return r.answer, nil
}
