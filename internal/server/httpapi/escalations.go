package httpapi

import (
	"context"
	"net/http"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/escalation"
	"cubby/internal/service/project"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

func (s *Services) escalationRoutes() []route {
	return []route{
		{"POST /api/escalations", s.atSteward(s.requestEscalation)},
		{"GET /api/escalations", s.listEscalations},
		{"GET /api/escalations/{escalationID}", onEscalation(s.Escalations.Get)},
		{"POST /api/escalations/{escalationID}/approve", s.atSteward(decideEscalation(s.Escalations.Approve))},
		{"POST /api/escalations/{escalationID}/deny", decideEscalation(s.Escalations.Deny)},
		{"POST /api/escalations/{escalationID}/release", onEscalation(s.Escalations.Release)},
	}
}

func (s *Services) requestEscalation(c *call) error {
	var body rest.NewEscalation
	if err := c.decode(&body); err != nil {
		return err
	}
	e, err := s.Escalations.Request(c.Context(), c.caller, escalation.Wish{
		Profile: body.Profile, Reason: body.Reason, Duration: *seconds(&body.DurationSeconds),
		Template: body.TemplateID, SourceSandbox: body.SourceSandboxID, Files: body.Files,
	})
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, describeEscalation(e))
}

func (s *Services) listEscalations(c *call) error {
	page, err := c.page()
	if err != nil {
		return err
	}
	status := strings.ToLower(c.URL.Query().Get("status"))
	if status != "" && !rest.EscalationStatus(status).Valid() {
		return apierr.New(apierr.Invalid, "status is %.50q, and must be pending, approved, granted, denied, released, expired or failed", status)
	}
	filter := db.EscalationFilter{Project: c.project(), Requester: c.caller.OnlyCreator(), Status: model.EscalationStatus(status)}
	found, next, err := s.Store.Escalations(c.Context(), filter, page)
	if err != nil {
		return err
	}
	return replyPage(c, found, next, describeEscalation)
}

func onEscalation(act func(context.Context, project.Caller, string) (model.Escalation, error)) func(*call) error {
	return func(c *call) error {
		e, err := act(c.Context(), c.caller, c.PathValue("escalationID"))
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, describeEscalation(e))
	}
}

func decideEscalation(decide func(ctx context.Context, caller project.Caller, id, note string) (model.Escalation, error)) func(*call) error {
	return func(c *call) error {
		var body rest.EscalationVerdict
		if err := c.decode(&body); err != nil {
			return err
		}
		return onEscalation(func(ctx context.Context, caller project.Caller, id string) (model.Escalation, error) {
			return decide(ctx, caller, id, body.Note)
		})(c)
	}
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
