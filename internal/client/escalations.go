package client

import (
	"context"

	"cubby/internal/proto/rest"
)

// RequestEscalation asks for a sandbox of a stronger profile. A denial is a status, not an error.
func (c *Client) RequestEscalation(ctx context.Context, req rest.NewEscalation) (rest.Escalation, error) {
	return post[rest.Escalation](ctx, c, "/api/escalations", req)
}

func (c *Client) Escalation(ctx context.Context, id string) (rest.Escalation, error) {
	return get[rest.Escalation](ctx, c, route("/api/escalations/%s", id))
}

// Escalations lists the escalations with a status, newest first. An empty status matches all.
func (c *Client) Escalations(ctx context.Context, status rest.EscalationStatus) ([]rest.Escalation, error) {
	return fetchPages[rest.Escalation](ctx, c, "/api/escalations", query("status", string(status)))
}

// ApproveEscalation grants a pending escalation, and returns once its sandbox is ready.
func (c *Client) ApproveEscalation(ctx context.Context, id, note string) (rest.Escalation, error) {
	return post[rest.Escalation](ctx, c, route("/api/escalations/%s/approve", id), rest.EscalationVerdict{Note: note})
}

func (c *Client) DenyEscalation(ctx context.Context, id, note string) (rest.Escalation, error) {
	return post[rest.Escalation](ctx, c, route("/api/escalations/%s/deny", id), rest.EscalationVerdict{Note: note})
}

// ReleaseEscalation destroys the granted sandbox, or withdraws a pending request.
func (c *Client) ReleaseEscalation(ctx context.Context, id string) (rest.Escalation, error) {
	return post[rest.Escalation](ctx, c, route("/api/escalations/%s/release", id), nil)
}

// IsUndecided reports whether an escalation still waits for a decision, or for its sandbox.
func IsUndecided(e rest.Escalation) bool {
	return e.Status == rest.EscalationStatusPending || e.Status == rest.EscalationStatusApproved
}
