package execute

import (
	"context"
	"slices"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// explain returns the API error for a call that began at that time and did not finish.
func (s *Service) explain(ctx context.Context, record model.Sandbox, began time.Time, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case apierr.Is(err, apierr.Invalid):
		return apierr.New(apierr.Invalid, "%w", err) // With what its wrappers add, such as a file's name.
	case !s.Sandboxes.IsRunning(record.ID):
		return apierr.New(apierr.Conflict, "sandbox %s stopped during the call; `cubby sandbox logs %[1]s` shows why",
			record.ID).WithCode("sandbox_stopped")
	}
	if why := s.interruption(ctx, record, began); why != "" {
		return apierr.New(apierr.Unavailable, "the server interrupted sandbox %s during the call, whose outcome is unknown: %s",
			record.ID, why).WithCode(apierr.OutcomeUnknownCode)
	}
	return apierr.New(apierr.Failed, "the call failed in sandbox %s: %w", record.ID, err)
}

// interruption returns why the server has halted or suspended a sandbox since that time, or "". It may be running again.
func (s *Service) interruption(ctx context.Context, record model.Sandbox, since time.Time) string {
	log, _ := s.Sandboxes.Logs(ctx, record.Project, record.ID, since, db.MaxEvents)
	for _, event := range log {
		if slices.Contains(sandbox.SuspensionEvents, event.Kind) {
			return event.Message
		}
	}
	if s.Sandboxes.IsInterrupted(record.ID) {
		return "it was halted, or saved to disk"
	}
	return ""
}
