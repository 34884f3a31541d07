package escalation

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

const (
	sweepInterval = 2 * time.Second
	// historyRetention is how long an escalation is kept after its end.
	historyRetention = 90 * 24 * time.Hour
	pruneInterval    = time.Hour
)

// reconcile ends an escalation whose time is up, or whose sandbox is gone.
func (s *Service) reconcile(ctx context.Context, e model.Escalation) (model.Escalation, error) {
	due := !model.Now().Before(e.ExpiresAt)
	switch {
	case e.Status == model.EscalationPending && due:
		return s.finish(ctx, e, model.EscalationExpired, byServer, "Nobody decided in time")
	case e.Status != model.EscalationGranted:
		return e, nil
	case due:
		return s.finish(ctx, e, model.EscalationExpired, byServer, "")
	}
	_, err := s.Sandboxes.Get(ctx, e.Project, e.Sandbox)
	if apierr.Is(err, apierr.NotFound) {
		return s.finish(ctx, e, model.EscalationReleased, byServer, "Its sandbox has ended")
	}
	return e, err
}

func (s *Service) sweep() {
	ctx := s.work.Context()
	reconciling, pruning := time.Tick(sweepInterval), time.Tick(pruneInterval)
	for {
		var err error
		select {
		case <-reconciling:
			if s.IsLeader() {
				err = s.eachOpen(ctx, s.reconcile)
			}
		case <-pruning:
			err = s.Store.PruneEscalations(ctx, model.Now().Add(-historyRetention))
		case <-ctx.Done():
			return
		}
		if err != nil && ctx.Err() == nil {
			slog.Error("cannot update the open escalations; will try again", "error", err)
		}
	}
}

func (s *Service) eachOpen(ctx context.Context, visit func(context.Context, model.Escalation) (model.Escalation, error)) error {
	open, err := s.Store.OpenEscalations(ctx)
	for _, e := range open {
		_, failed := visit(ctx, e)
		err = errors.Join(err, failed)
	}
	return err
}

// TakeOver undoes the grants that a project's previous leader left unfinished, or with "" those of the previous server.
func (s *Service) TakeOver(ctx context.Context, project string) error {
	return s.eachOpen(ctx, func(ctx context.Context, e model.Escalation) (model.Escalation, error) {
		if e.Status != model.EscalationApproved || project != "" && e.Project != project {
			return e, nil
		}
		made, _, err := s.Store.Sandboxes(ctx, db.SandboxFilter{Project: e.Project, Creator: e.Requester}, db.Page{})
		if err != nil {
			return e, err
		}
		for _, record := range made {
			if record.Settings.Trust.Escalation == e.ID {
				e.Sandbox = record.ID
			}
		}
		return s.finish(ctx, e, model.EscalationFailed, byServer,
			"The server stopped while the sandbox was being made; ask again")
	})
}
