package client

import (
	"context"
	"net/http"

	"cubby/internal/proto/rest"
)

// RequestEscalation asks for a sandbox of a stronger profile. A denial is a status, not an error.
func (c *Client) RequestEscalation(ctx context.Context, req rest.NewEscalation) (rest.Escalation, error) {
	return fetch[rest.Escalation](ctx, c, http.MethodPost, "/api/escalations", req)
}

// Escalation returns the current state of an escalation.
func (c *Client) Escalation(ctx context.Context, id string) (rest.Escalation, error) {
	return fetch[rest.Escalation](ctx, c, http.MethodGet, route("/api/escalations/%s", id), nil)
}

// Escalations lists the escalations with a status, newest first. An empty status matches all.
func (c *Client) Escalations(ctx context.Context, status rest.EscalationStatus) ([]rest.Escalation, error) {
	return fetchPages[rest.Escalation](ctx, c, "/api/escalations", query("status", string(status)))
}

// ApproveEscalation grants a pending escalation, and returns once its sandbox is ready.
func (c *Client) ApproveEscalation(ctx context.Context, id, note string) (rest.Escalation, error) {
	verdict := rest.EscalationVerdict{Note: note}
	return fetch[rest.Escalation](ctx, c, http.MethodPost, route("/api/escalations/%s/approve", id), verdict)
}

// DenyEscalation rejects a pending escalation.
func (c *Client) DenyEscalation(ctx context.Context, id, note string) (rest.Escalation, error) {
	verdict := rest.EscalationVerdict{Note: note}
	return fetch[rest.Escalation](ctx, c, http.MethodPost, route("/api/escalations/%s/deny", id), verdict)
}

// ReleaseEscalation destroys the granted sandbox, or withdraws a pending request.
func (c *Client) ReleaseEscalation(ctx context.Context, id string) (rest.Escalation, error) {
	return fetch[rest.Escalation](ctx, c, http.MethodPost, route("/api/escalations/%s/release", id), nil)
}

// IsUndecided reports whether an escalation still waits for a decision, or for its sandbox.
func IsUndecided(e rest.Escalation) bool {
	return e.Status == rest.EscalationStatusPending || e.Status == rest.EscalationStatusApproved
}
