// Package execute runs a command or code in one call: it provides the sandbox,
// does the work, and cleans up.
//
// It keeps no timers. The sandbox's own deadline implements the idle timeout
// and the interval, so cleanup survives a restart of the server.
package execute

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"cubby/internal/host/workdir"
	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/session"
	"cubby/internal/service/template"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/workgroup"
)

const (
	codeTemplate = "code-interpreter-v1"
	// overhead is the longest that a call takes besides its timeout.
	overhead = 2*transferTimeout + killTimeout + settleTimeout
)

type Config struct {
	Store     *db.Store
	Sandboxes sandbox.Service
	Profiles  *policy.Service
}

// Service is safe for concurrent use.
type Service struct {
	Config
	work *workgroup.Group
	// sessions serializes the choice of a session's sandbox and its cleanup. The call itself runs unlocked.
	sessions session.Locks
	calls    callCounts
}

var errInterrupted = apierr.New(apierr.Unavailable, "the server is stopping, so the call did not finish")

func New(config Config) *Service {
	return &Service{
		Config: config,
		work:   workgroup.New(context.Background()),
		calls:  callCounts{counts: map[session.Key]map[string]int{}},
	}
}

// Close stops the calls in progress, whose responses could reach nobody, and waits for their cleanup.
func (s *Service) Close() error {
	s.work.Close()
	return nil
}

// Execute makes one call. Ending ctx stops the command or code.
func (s *Service) Execute(ctx context.Context, caller project.Caller, request rest.ExecuteRequest) (rest.ExecuteResponse, error) {
	var response rest.ExecuteResponse
	err := s.work.Do(ctx, func(ctx context.Context) (err error) {
		response, err = s.execute(ctx, caller, request)
		return err
	})
	if err != nil && s.work.Context().Err() != nil {
		err = errInterrupted
	}
	return response, err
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
	// If the server dies during the call, the sandbox expires at this deadline.
	c.lifetime = min(max(c.timeout+overhead, c.cleanup.keep(0)), lifetime)
	if c.cleanup.policy != afterEachCall {
		return s.executeInSession(ctx, caller, c)
	}
	record, err := s.create(ctx, caller, c, nil)
	if err != nil {
		return rest.ExecuteResponse{}, err
	}
	defer s.cleanUp(ctx, record, 0)
	return s.perform(ctx, c, record, true)
}

func (s *Service) create(ctx context.Context, caller project.Caller, c call, metadata map[string]string) (model.Sandbox, error) {
	return s.Sandboxes.Create(project.WithCaller(ctx, caller), sandbox.CreateRequest{
		Profile: c.Profile, Template: c.template(), Runtime: c.Runtime,
		Timeout: &c.lifetime, Settings: model.Settings{Metadata: metadata},
	})
}

func (c call) template() string {
	if c.Code != "" {
		return cmp.Or(c.Template, codeTemplate)
	}
	return cmp.Or(c.Template, template.Base)
}

// cleanUp destroys a sandbox now, or sets its deadline if keep is positive.
func (s *Service) cleanUp(ctx context.Context, record model.Sandbox, keep time.Duration) {
	ctx = context.WithoutCancel(ctx)
	var err error
	if keep > 0 {
		err = s.Sandboxes.SetTimeout(ctx, record.Project, record.ID, keep)
	} else {
		err = s.Sandboxes.End(ctx, record.Project, record.ID, sandbox.Discarded)
	}
	if err != nil && !apierr.Is(err, apierr.NotFound) {
		slog.Warn("cannot clean up after a call; the sandbox stays until its deadline", "sandbox", record.ID, "error", err)
	}
}

func (s *Service) perform(ctx context.Context, c call, record model.Sandbox, isNew bool) (rest.ExecuteResponse, error) {
	agent, err := s.Sandboxes.Agent(ctx, record)
	if err != nil && !apierr.Is(err, apierr.NotFound) { // Nothing has run, so the caller can try again.
		return rest.ExecuteResponse{}, err
	}
	r, began := run{call: c, dir: workdir.Dir{Agent: agent, Path: record.Spec.Workdir}}, time.Now()
	if err == nil {
		err = r.perform(ctx)
	}
	if err != nil {
		return rest.ExecuteResponse{}, s.explain(ctx, record, began, err)
	}
	if len(r.response.ArtifactsOmitted) > 0 && s.interruption(ctx, record, began) != "" {
		// The outcome is known, and the artifacts were saved with the sandbox.
		r.dir.Agent, err = s.Sandboxes.Agent(ctx, record)
		if err == nil {
			r.readArtifacts(ctx)
		} else {
			r.explainOmissions(err)
		}
	}
	r.response.SandboxID, r.response.NewSandbox = record.ID, isNew
	return r.response, nil
}
