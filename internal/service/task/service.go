// Package task runs commands to their end, each in a sandbox of its own,
// whatever becomes of the caller or the server.
//
// One goroutine drives each unfinished task, and is the only writer of its
// record. It stores each phase before that phase's work, and all work can be
// repeated, so a new server carries on from the records alone.
package task

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/locker"

	"cubby/internal/model"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/webhook"
	"cubby/internal/storage/blob"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/wait"
)

// Config is what a Service is made from.
type Config struct {
	Store     *db.Store
	Blobs     blob.Store
	Sandboxes sandbox.Service
	Profiles  *policy.Service
	Secrets   *project.Secrets
	// IsLeader reports whether this server does the clean-up that only one node should do.
	IsLeader func() bool
	// Webhooks must refuse the addresses that tenants may not reach.
	Webhooks http.RoundTripper

	MaxRunning int
	// Retention is how long a task is kept after its end, and a session after its last task.
	Retention time.Duration
	// MaxBytes bounds a task's stored output, and again its artifacts.
	MaxBytes int64
}

// Service owns every task of this server.
type Service struct {
	Config
	holds   atomic.Int32
	journal journal
	queue   *queue
	sender  *webhook.Sender

	// ctx ends when Close starts.
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	// projects puts each project's submissions and cancellations in order.
	projects locker.Locker
	// sessions keeps submissions out of a session while it ends. It is locked before projects.
	sessions locker.Locker

	// mu guards runs and the start of work. Nothing slow happens under it.
	mu   sync.Mutex
	runs map[string]*run
}

// Start returns a service that drives no task until it is given one, or told to Assume.
func Start(ctx context.Context, config Config) (*Service, error) {
	s := &Service{
		Config:  config,
		journal: journal{config.Store, config.Blobs},
		queue:   newQueue(config.MaxRunning, 2*runtime.GOMAXPROCS(0)),
		runs:    map[string]*run{},
	}
	var err error
	s.sender, err = webhook.Start(ctx, webhook.Config{Store: s.Store, Transport: s.Webhooks, Report: s.recordDelivery})
	if err != nil {
		return nil, err
	}
	s.ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.workers.Go(s.tidy)
	return s, nil
}

// TakeOver carries on with the tasks that a project's last steward left, or with "" those of the last server. After an error it has taken none.
func (s *Service) TakeOver(ctx context.Context, project string) error {
	unfinished, err := s.Store.UnfinishedTasks(ctx, project)
	// Those that may have a sandbox go first, to keep their slots and their sessions.
	slices.SortStableFunc(unfinished, func(a, b model.Task) int { return precedence(a) - precedence(b) })
	for _, task := range unfinished {
		s.launch(task)
	}
	return err
}

func precedence(task model.Task) int {
	switch task.Phase {
	case waiting:
		return 2
	case acquiring:
		return 1
	}
	return 0
}

// Close stops watching the tasks, and leaves their sandboxes as they are.
func (s *Service) Close() error {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.workers.Wait()
	return s.sender.Close()
}

var errStopping = apierr.New(apierr.Unavailable, "the server is stopping; try again once it is back")

// lock takes a lock by name for a change to the records. Close waits for unlock,
// since what is being stored must be so before the next steward reads it.
func (s *Service) lock(locks *locker.Locker, name string) (unlock func(), err error) {
	locks.Lock(name)
	release := func() { _ = locks.Unlock(name) } // It fails only for a name that is not locked.
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		release()
		return nil, errStopping
	}
	s.workers.Add(1)
	return func() { release(); s.workers.Done() }, nil
}

func (s *Service) lockSession(caller project.Caller, name string) (unlock func(), err error) {
	return s.lock(&s.sessions, caller.Project+" "+caller.ID()+" "+name)
}

// launch drives a stored task. If the server is stopping, the next one will.
func (s *Service) launch(task model.Task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	r := newRun(s, task)
	s.runs[task.ID] = r
	s.workers.Go(func() {
		r.drive()
		s.mu.Lock()
		delete(s.runs, task.ID)
		s.mu.Unlock()
		close(r.done)
	})
}

// runOf gives nil for a task that has ended, and for any once the server stops.
func (s *Service) runOf(id string) *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[id]
}

// tidy removes, for as long as the service runs, what has been kept long enough.
func (s *Service) tidy() {
	wait.NowAndEvery(s.ctx, min(time.Minute, s.Retention), func() {
		if err := s.removeOld(); err != nil && s.ctx.Err() == nil {
			slog.Error("cannot remove old tasks; will try again", "error", err)
		}
	})
}

func (s *Service) removeOld() error {
	if !s.IsLeader() {
		return nil
	}
	return errors.Join(s.Store.PruneTaskSessions(s.ctx), s.Store.DeleteTasksEndedBefore(s.ctx, now().Add(-s.Retention)), s.clearRemains(s.ctx))
}

// Hold keeps the results of deleted tasks until release is called.
func (s *Service) Hold() (release func()) {
	s.holds.Add(1)
	return func() { s.holds.Add(-1) }
}

func (s *Service) clearRemains(ctx context.Context) error {
	if s.holds.Load() > 0 {
		return nil
	}
	return s.Store.ClearTaskRemains(ctx, func(projectID, id string) error { return s.Blobs.RemoveAll(ctx, FolderOf(projectID, id)) })
}
