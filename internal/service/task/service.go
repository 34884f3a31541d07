// Package task runs commands to completion, each in a sandbox of its own,
// even if the caller disconnects or the server restarts.
//
// One goroutine drives each unfinished task, and is the only writer of its
// record. It stores each phase before that phase's work, and all work is
// idempotent, so a new server continues from the database alone.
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

	"cubby/internal/model"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/session"
	"cubby/internal/service/webhook"
	"cubby/internal/storage/blob"
	"cubby/internal/storage/db"
	"cubby/internal/util/keylock"
	"cubby/internal/util/wait"
	"cubby/internal/util/workgroup"
)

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
	pins     atomic.Int32
	eventLog eventLog
	queue    *queue
	sender   *webhook.Sender

	work *workgroup.Group
	// ctx is work's context, which ends when Close starts.
	ctx context.Context

	// projects serializes each project's submissions and cancellations.
	projects keylock.Locks
	// sessions keeps submissions out of a session while it ends. It is locked before projects.
	sessions session.Locks

	// mu guards runs. Nothing slow happens under it.
	mu   sync.Mutex
	runs map[string]*run
}

// Start returns a service that drives no task until Submit or TakeOver.
func Start(ctx context.Context, config Config) (*Service, error) {
	s := &Service{
		Config:   config,
		eventLog: eventLog{config.Store, config.Blobs},
		queue:    newQueue(config.MaxRunning, 2*runtime.GOMAXPROCS(0)),
		runs:     map[string]*run{},
	}
	var err error
	s.sender, err = webhook.Start(ctx, webhook.Config{Store: s.Store, Transport: s.Webhooks, Report: s.Store.SetTaskDelivery})
	if err != nil {
		return nil, err
	}
	s.work = workgroup.New(ctx)
	s.ctx = s.work.Context()
	s.work.Go(s.collectGarbage)
	return s, nil
}

// TakeOver continues the tasks that a project's last leader left, or with "" those of the last server.
// After an error it has taken none.
func (s *Service) TakeOver(ctx context.Context, project string) error {
	unfinished, err := s.Store.UnfinishedTasks(ctx, project)
	// Tasks that may have a sandbox go first, to keep their slots and their sessions.
	last := []string{acquiring, waiting}
	slices.SortStableFunc(unfinished, func(a, b model.Task) int {
		return slices.Index(last, a.Phase) - slices.Index(last, b.Phase)
	})
	for _, task := range unfinished {
		s.launch(task)
	}
	return err
}

// Close stops watching the tasks, and leaves their sandboxes as they are.
func (s *Service) Close() error {
	s.work.Close()
	return s.sender.Close()
}

// withProjectLock runs a change to a project's tasks. Close waits for the change,
// since it must be stored before the project's next leader reads the database.
func (s *Service) withProjectLock(ctx context.Context, project string, change func() error) error {
	unlock, err := s.projects.Lock(ctx, project)
	if err != nil {
		return err
	}
	defer unlock()
	leave, err := s.work.Enter()
	if err != nil {
		return err
	}
	defer leave()
	return change()
}

// launch drives a stored task. If the server is stopping, the next server will.
func (s *Service) launch(task model.Task) {
	leave, err := s.work.Enter()
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r := newRun(s, task)
	s.runs[task.ID] = r
	go func() {
		defer leave()
		r.drive()
		s.mu.Lock()
		delete(s.runs, task.ID)
		s.mu.Unlock()
		close(r.done)
	}()
}

// runOf returns nil for a task that has ended, and for any once the server stops.
func (s *Service) runOf(id string) *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[id]
}

// collectGarbage removes the tasks and sessions that are past their retention, until the service closes.
func (s *Service) collectGarbage() {
	wait.NowAndEvery(s.ctx, min(time.Minute, s.Retention), func() {
		if !s.IsLeader() {
			return
		}
		err := errors.Join(
			s.Store.PruneTaskSessions(s.ctx),
			s.Store.DeleteTasksEndedBefore(s.ctx, model.Now().Add(-s.Retention)),
			s.removeDeletedBlobs(s.ctx),
		)
		if err != nil && s.ctx.Err() == nil {
			slog.Error("cannot remove old tasks; will try again", "error", err)
		}
	})
}

// PinAll pins the blobs of deleted tasks until release is called.
func (s *Service) PinAll() (release func()) {
	s.pins.Add(1)
	return func() { s.pins.Add(-1) }
}

func (s *Service) removeDeletedBlobs(ctx context.Context) error {
	if s.pins.Load() > 0 {
		return nil
	}
	return s.Store.RemoveDeletedTaskBlobs(ctx, func(projectID, id string) error {
		return s.Blobs.RemoveAll(ctx, FolderOf(projectID, id))
	})
}
