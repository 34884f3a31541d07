package execute

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/session"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

func (s *Service) executeInSession(ctx context.Context, caller project.Caller, c call) (rest.ExecuteResponse, error) {
	key := session.KeyOf(caller, c.Session)
	record, isNew, err := s.acquire(ctx, caller, key, c)
	if err != nil {
		return rest.ExecuteResponse{}, err
	}
	defer s.release(ctx, key, c, record)
	return s.perform(ctx, c, record, isNew)
}

// acquire returns the session's sandbox, or a new one, with enough lifetime for the call.
func (s *Service) acquire(ctx context.Context, caller project.Caller, key session.Key, c call) (model.Sandbox, bool, error) {
	defer s.sessions.Lock(key)()
	record, err := s.reuseLocked(ctx, key, c)
	isNew := errors.Is(err, db.ErrNotFound) || apierr.Is(err, apierr.NotFound)
	if isNew {
		record, err = s.replaceLocked(ctx, caller, key, c)
	}
	if err == nil {
		s.calls.add(key, record.ID, 1)
	}
	return record, isNew, err
}

// reuseLocked returns a not-found error if the session has no sandbox, or one that is due to be replaced.
func (s *Service) reuseLocked(ctx context.Context, key session.Key, c call) (model.Sandbox, error) {
	stored, err := s.Store.ExecuteSession(ctx, db.ExecuteSessionKey(key))
	if err == nil {
		err = session.CheckCall(ctx, s.Sandboxes, stored, c.Profile, c.Template, c.Runtime)
	}
	if err != nil {
		return model.Sandbox{}, err
	}
	record, _, err := s.Sandboxes.Connect(ctx, stored.Project, stored.SandboxID, sandbox.ConnectRequest{Timeout: &c.lifetime})
	if err != nil || c.cleanup.keep(time.Since(record.StartedAt)) > 0 {
		return record, err
	}
	if !slices.Contains(s.calls.sandboxes(key), record.ID) {
		s.cleanUp(ctx, record, 0)
	}
	return model.Sandbox{}, db.ErrNotFound
}

// replaceLocked creates a sandbox and makes it the session's.
func (s *Service) replaceLocked(ctx context.Context, caller project.Caller, key session.Key, c call) (model.Sandbox, error) {
	record, err := s.create(ctx, caller, c, map[string]string{"cubby.session": c.Session})
	if err != nil {
		return record, err
	}
	err = s.Store.PutExecuteSession(ctx, db.ExecuteSession{
		ExecuteSessionKey: db.ExecuteSessionKey(key), SandboxID: record.ID, Profile: c.Profile, Template: c.template(),
	})
	if err != nil {
		s.cleanUp(ctx, record, 0)
	}
	return record, err
}

// release ends a call. The last call to leave a sandbox decides how long the sandbox is kept.
func (s *Service) release(ctx context.Context, key session.Key, c call, record model.Sandbox) {
	defer s.sessions.Lock(key)()
	if s.calls.add(key, record.ID, -1) > 0 {
		return
	}
	keep := c.cleanup.keep(time.Since(record.StartedAt))
	stored, err := s.Store.ExecuteSession(ctx, db.ExecuteSessionKey(key))
	if errors.Is(err, db.ErrNotFound) || err == nil && stored.SandboxID != record.ID {
		keep = 0
	}
	s.cleanUp(ctx, record, keep)
}

// EndSession destroys a session's sandbox, if it has one. Calls in progress fail.
func (s *Service) EndSession(ctx context.Context, caller project.Caller, name string) error {
	if err := session.CheckName(name); err != nil {
		return err
	}
	key := session.KeyOf(caller, name)
	defer s.sessions.Lock(key)()
	ids := s.calls.sandboxes(key)
	stored, err := s.Store.ExecuteSession(ctx, db.ExecuteSessionKey(key))
	if err == nil {
		ids = slices.Insert(ids, 0, stored.SandboxID)
	} else if !errors.Is(err, db.ErrNotFound) {
		return err
	}
	return session.Kill(ctx, s.Sandboxes, key, ids...)
}

// callCounts counts each session's calls in progress, by sandbox. A sandbox that was replaced may still have some.
type callCounts struct {
	mu     sync.Mutex
	counts map[session.Key]map[string]int
}

// add returns the new count.
func (c *callCounts) add(key session.Key, sandboxID string, delta int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts[key] == nil {
		c.counts[key] = map[string]int{}
	}
	c.counts[key][sandboxID] += delta
	count := c.counts[key][sandboxID]
	if count == 0 {
		delete(c.counts[key], sandboxID)
	}
	if len(c.counts[key]) == 0 {
		delete(c.counts, key)
	}
	return count
}

// sandboxes returns the ids of a session's sandboxes that have calls in progress.
func (c *callCounts) sandboxes(key session.Key) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.counts[key]))
}
