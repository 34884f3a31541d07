package escalation

import (
	"context"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
	"cubby/internal/util/respond"
)

// grantTimeout bounds the making of a sandbox and the copying of its files.
const grantTimeout = 10 * time.Minute

// grant makes an approved escalation's sandbox, also if the client has stopped waiting.
func (s *Service) grant(e model.Escalation) (model.Escalation, error) {
	ctx, cancel := context.WithTimeout(s.ctx, grantTimeout)
	defer cancel()
	id := ids.New()
	var record model.Sandbox
	err := apierr.RetryOutages(ctx, func() (err error) {
		record, err = s.create(ctx, e, id)
		return err
	})
	if err == nil || apierr.Is(err, apierr.Unavailable) { // Another node may have made it, and not been heard.
		e.Sandbox, e.ExpiresAt = id, record.Settings.Trust.EndsBy
	}
	if err == nil {
		err = s.copyFiles(ctx, e, record)
	}
	var settled model.Escalation
	if err == nil {
		err = apierr.RetryOutages(ctx, func() (err error) {
			settled, err = s.move(ctx, e, model.EscalationGranted, byServer, "")
			return err
		})
	}
	if err != nil {
		why := respond.Describe(err).Message
		err = apierr.RetryOutages(s.ctx, func() (err error) {
			settled, err = s.finish(s.ctx, e, model.EscalationFailed, byServer, why)
			return err
		})
	}
	return settled, err
}

func (s *Service) create(ctx context.Context, e model.Escalation, id string) (model.Sandbox, error) {
	requester, err := s.Profiles.LoadCaller(ctx, e.Project, e.Requester)
	if err != nil {
		return model.Sandbox{}, err
	}
	request, err := s.admit(ctx, requester, e)
	if err != nil {
		return model.Sandbox{}, err
	}
	request.ID = id
	return s.Sandboxes.Create(ctx, request)
}

// admit treats the requester as one who has the profile, for this sandbox alone.
func (s *Service) admit(ctx context.Context, requester project.Caller, e model.Escalation) (sandbox.CreateRequest, error) {
	requester.Profiles = []string{e.Profile}
	admission, err := s.Profiles.Admit(ctx, requester, policy.Request{
		Profile: e.Profile, Template: e.Template, Request: sandbox.CreateRequest{Timeout: &e.Duration},
	})
	trust := &admission.Request.Settings.Trust
	trust.Escalation, trust.EndsBy = e.ID, trust.Bound(now().Add(e.Duration))
	return admission.Request, err
}
