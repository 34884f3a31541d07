package escalation

import (
	"context"
	"errors"
	"io"
	"time"

	"cubby/internal/host/workdir"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
	"cubby/internal/util/respond"
)

// grantTimeout limits the creation of a sandbox and the copying of its files.
const grantTimeout = 10 * time.Minute

// grant creates an approved escalation's sandbox, also if the client has stopped waiting.
func (s *Service) grant(e model.Escalation) (model.Escalation, error) {
	ctx, cancel := context.WithTimeout(s.work.Context(), grantTimeout)
	defer cancel()
	id := ids.New()
	var record model.Sandbox
	err := apierr.RetryOutages(ctx, func() (err error) {
		record, err = s.Profiles.CreateGrant(ctx, e, id)
		return err
	})
	if err == nil || apierr.Is(err, apierr.Unavailable) { // Another node may have created it, and its response been lost.
		e.Sandbox, e.ExpiresAt = id, record.Settings.Trust.EndsBy
	}
	if err == nil {
		err = s.copyFiles(ctx, e, record)
	}
	var final model.Escalation
	if err == nil {
		err = apierr.RetryOutages(ctx, func() (err error) {
			final, err = s.move(ctx, e, model.EscalationGranted, byServer, "")
			return err
		})
	}
	if err != nil {
		why := respond.Describe(err).Message
		err = apierr.RetryOutages(s.work.Context(), func() (err error) {
			final, err = s.finish(s.work.Context(), e, model.EscalationFailed, byServer, why)
			return err
		})
	}
	return final, err
}

const maxCopiedBytes = 1 << 30

// copyFiles streams from one agent to the other, so the host follows no path and keeps no copy.
func (s *Service) copyFiles(ctx context.Context, e model.Escalation, granted model.Sandbox) error {
	if len(e.Files) == 0 {
		return nil
	}
	from, fromErr := s.rootOf(ctx, e.Project, e.SourceSandbox)
	to, toErr := s.rootOf(ctx, e.Project, granted.ID)
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	// One byte more tells a file that just fits from one that was cut.
	budget := &io.LimitedReader{N: maxCopiedBytes + 1}
	for _, file := range e.Files {
		if err := copyFile(ctx, from, to, file, budget); err != nil {
			return apierr.New(apierr.Failed, "cannot copy %.200q: %w", file, err)
		}
	}
	return nil
}

func (s *Service) rootOf(ctx context.Context, project, id string) (root workdir.Dir, err error) {
	record, err := s.Sandboxes.Get(ctx, project, id)
	if err == nil {
		root.Agent, err = s.Sandboxes.Agent(ctx, record)
	}
	return root, err
}

func copyFile(ctx context.Context, from, to workdir.Dir, file string, budget *io.LimitedReader) error {
	content, err := from.Open(ctx, file)
	if err != nil {
		return err
	}
	defer content.Close()
	budget.R = content
	if err = to.Put(ctx, file, budget); err == nil && budget.N == 0 {
		err = errors.New("the files are over the limit of 1 GiB in all")
	}
	return err
}
