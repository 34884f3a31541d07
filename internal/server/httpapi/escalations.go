package httpapi

import (
	"net/http"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/escalation"
	"cubby/internal/storage/db"
)

func (s *Services) requestEscalation(c *call, body rest.NewEscalation) error {
	e, err := s.Escalations.Request(c.Context(), c.caller, escalation.Request{
		Profile: body.Profile, Reason: body.Reason, Duration: *seconds(&body.DurationSeconds),
		Template: body.TemplateID, SourceSandbox: body.SourceSandboxID, Files: body.Files,
	})
	return c.replyUnless(err, http.StatusCreated, describeEscalation(e))
}

func (s *Services) listEscalations(c *call, page db.Page) ([]rest.Escalation, string, error) {
	status := strings.ToLower(c.query("status"))
	if status != "" && !rest.EscalationStatus(status).Valid() {
		return nil, "", invalid(
			"status is %.50q, and must be pending, approved, granted, denied, released, expired or failed", status)
	}
	filter := db.EscalationFilter{Project: c.project(), Requester: c.caller.OnlyCreator(), Status: model.EscalationStatus(status)}
	found, next, err := s.Store.Escalations(c.Context(), filter, page)
	return describeAll(found, describeEscalation), next, err
}

func (c *call) escalationID() string { return c.PathValue("escalationID") }

func (s *Services) getEscalation(c *call) error {
	return c.replyEscalation(s.Escalations.Get(c.Context(), c.caller, c.escalationID()))
}

func (s *Services) approveEscalation(c *call, body rest.EscalationVerdict) error {
	return c.replyEscalation(s.Escalations.Approve(c.Context(), c.caller, c.escalationID(), body.Note))
}

func (s *Services) denyEscalation(c *call, body rest.EscalationVerdict) error {
	return c.replyEscalation(s.Escalations.Deny(c.Context(), c.caller, c.escalationID(), body.Note))
}

func (s *Services) releaseEscalation(c *call) error {
	return c.replyEscalation(s.Escalations.Release(c.Context(), c.caller, c.escalationID()))
}

func (c *call) replyEscalation(e model.Escalation, err error) error {
	return c.ok(describeEscalation(e), err)
}

func describeEscalation(e model.Escalation) rest.Escalation {
	described := rest.Escalation{
		EscalationID: e.ID, Status: rest.EscalationStatus(e.Status), Requester: e.Requester, CreatedAt: e.CreatedAt,
		Profile: e.Profile, Reason: e.Reason, DurationSeconds: int(e.Duration / time.Second), TemplateID: e.Template,
		SourceSandboxID: e.SourceSandbox, Files: append([]string{}, e.Files...), SandboxID: e.Sandbox,
		Steps: describeAll(e.Steps, func(step model.EscalationStep) rest.EscalationStep {
			return rest.EscalationStep{At: step.At, Status: rest.EscalationStatus(step.Status), By: step.By, Note: step.Note}
		}),
	}
	if !e.ExpiresAt.IsZero() {
		described.ExpiresAt = &e.ExpiresAt
	}
	return described
}
