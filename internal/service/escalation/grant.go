package escalation

import (
	"context"
	"time"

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
