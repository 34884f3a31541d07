package execute

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// session is what the requests under way in one session share.
type session struct {
	key db.ExecuteSessionKey
	// requests is guarded by the service's lock.
	requests int

	// mu puts in order the choice of a sandbox and its cleanup. The work runs outside it.
	mu sync.Mutex
	// calls counts the calls at work in each sandbox. One that was replaced may still have some.
	calls map[string]int
}

func (s *Service) enter(caller project.Caller, name string) (entered *session, leave func()) {
	key := db.ExecuteSessionKey{Project: caller.Project, Owner: caller.ID(), Name: name}
	s.mu.Lock()
	defer s.mu.Unlock()
	if entered = s.busy[key]; entered == nil {
		entered = &session{key: key, calls: map[string]int{}}
		s.busy[key] = entered
	}
	entered.requests++
	return entered, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if entered.requests--; entered.requests == 0 {
			delete(s.busy, key)
		}
	}
}

func (s *Service) executeInSession(ctx context.Context, caller project.Caller, c call) (rest.ExecuteResponse, error) {
	in, leave := s.enter(caller, c.Session)
	defer leave()
	record, isNew, err := s.acquire(ctx, caller, in, c)
	if err != nil {
		return rest.ExecuteResponse{}, err
	}
	defer s.release(ctx, in, c, record)
	return s.perform(ctx, c, record, isNew)
}

// acquire gives the session's sandbox, or a new one, with life enough for the call.
func (s *Service) acquire(ctx context.Context, caller project.Caller, in *session, c call) (record model.Sandbox, isNew bool, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	stored, err := s.Store.ExecuteSession(ctx, in.key)
	if err == nil {
		record, err = s.reuse(ctx, in, stored, c)
	}
	if isNew = errors.Is(err, db.ErrNotFound) || apierr.Is(err, apierr.NotFound); isNew {
		if record, err = s.create(ctx, caller, c, map[string]string{"cubby.session": c.Session}); err != nil {
			return record, false, err
		}
		err = s.Store.PutExecuteSession(ctx, db.ExecuteSession{ExecuteSessionKey: in.key, SandboxID: record.ID, Profile: c.Profile, Template: c.template()})
		if err != nil {
			s.clean(ctx, record, 0)
		}
	}
	if err == nil {
		in.calls[record.ID]++
	}
	return record, isNew, err
}

// reuse finds nothing if the sandbox has ended, or is due to be replaced.
func (s *Service) reuse(ctx context.Context, in *session, stored db.ExecuteSession, c call) (model.Sandbox, error) {
	const advice = "end it first, or use another session"
	switch {
	case c.Profile != stored.Profile:
		return model.Sandbox{}, apierr.New(apierr.Conflict, "session %s has the profile %q, not %q: %s", c.Session, stored.Profile, c.Profile, advice)
	case c.Template != "" && !strings.EqualFold(c.Template, stored.Template):
		return model.Sandbox{}, apierr.New(apierr.Conflict, "session %s has the template %q, not %.200q: %s", c.Session, stored.Template, c.Template, advice)
	}
	if c.Runtime != "" {
		record, err := s.Sandboxes.Get(ctx, stored.Project, stored.SandboxID)
		if has := record.Spec.Runtime; err == nil && has != c.Runtime {
			err = apierr.New(apierr.Conflict, "session %s has the runtime %s, not %s: %s", c.Session, has, c.Runtime, advice)
		}
		if err != nil {
			return model.Sandbox{}, err
		}
	}
	record, _, err := s.Profiles.Connect(ctx, stored.Project, stored.SandboxID, sandbox.ConnectRequest{Timeout: &c.span})
	if err != nil || c.cleanup.keep(time.Since(record.StartedAt)) > 0 {
		return record, err
	}
	if in.calls[record.ID] == 0 {
		s.clean(ctx, record, 0)
	}
	return model.Sandbox{}, db.ErrNotFound
}

// release has the last call to leave a sandbox say how long it stays.
func (s *Service) release(ctx context.Context, in *session, c call, record model.Sandbox) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.calls[record.ID]--; in.calls[record.ID] > 0 {
		return
	}
	delete(in.calls, record.ID)
	keep := c.cleanup.keep(time.Since(record.StartedAt))
	if stored, err := s.Store.ExecuteSession(ctx, in.key); errors.Is(err, db.ErrNotFound) || err == nil && stored.SandboxID != record.ID {
		keep = 0
	}
	s.clean(ctx, record, keep)
}

// EndSession destroys a session's sandbox, if it has one. Calls under way fail.
func (s *Service) EndSession(ctx context.Context, caller project.Caller, name string) error {
	if err := checkSession(name); err != nil {
		return err
	}
	in, leave := s.enter(caller, name)
	defer leave()
	in.mu.Lock()
	defer in.mu.Unlock()
	var doomed []string
	stored, err := s.Store.ExecuteSession(ctx, in.key)
	if err == nil {
		doomed = append(doomed, stored.SandboxID)
	} else if !errors.Is(err, db.ErrNotFound) {
		return err
	}
	for id := range in.calls {
		doomed = append(doomed, id)
	}
	for _, id := range doomed {
		if err := s.Sandboxes.Kill(ctx, caller.Project, id); err != nil && !apierr.Is(err, apierr.NotFound) {
			return err
		}
	}
	return nil
}
