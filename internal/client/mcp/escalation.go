package mcp

import (
	"context"
	"time"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

const escalationPoll = 500 * time.Millisecond

type escalation struct {
	EscalationID string                `json:"escalationId"`
	Status       rest.EscalationStatus `json:"status" jsonschema:"pending, approved, granted, denied, released, expired or failed"`
	Profile      string                `json:"profile"`
	SandboxID    string                `json:"sandboxId,omitempty" jsonschema:"The granted sandbox, for the other tools"`
	ExpiresAt    *time.Time            `json:"expiresAt,omitempty" jsonschema:"When the request lapses or the grant ends"`
	Note         string                `json:"note,omitempty" jsonschema:"What those who decided have said"`
}

func describeEscalation(e rest.Escalation, err error) (escalation, error) {
	out := escalation{
		EscalationID: e.EscalationID, Status: e.Status, Profile: e.Profile, SandboxID: e.SandboxID, ExpiresAt: e.ExpiresAt,
	}
	for _, step := range e.Steps {
		if step.Note != "" && step.Status != rest.EscalationStatusPending {
			out.Note = step.Note
		}
	}
	return out, err
}

type escalationInput struct {
	Profile    string   `json:"profile" jsonschema:"The profile that you need, such as restricted or trusted"`
	Reason     string   `json:"reason" jsonschema:"What you need it for, in words for the person who decides"`
	DurationMs int64    `json:"durationMs" min:"1" jsonschema:"How long you need it, counted from the grant"`
	TemplateID string   `json:"templateId,omitempty"`
	SandboxID  string   `json:"sandboxId,omitempty" jsonschema:"The sandbox that the files are in"`
	Files      []string `json:"files,omitempty" jsonschema:"Absolute paths of files to copy into the granted sandbox"`
}

func (c caller) requestEscalation(ctx context.Context, in escalationInput) (escalation, error) {
	return describeEscalation(c.api.RequestEscalation(ctx, rest.NewEscalation{
		Profile: in.Profile, Reason: in.Reason, DurationSeconds: client.Seconds(milliseconds(in.DurationMs)),
		TemplateID: in.TemplateID, SourceSandboxID: in.SandboxID, Files: in.Files,
	}))
}

type escalationID struct {
	EscalationID string `json:"escalationId"`
}

type escalationStatusInput struct {
	escalationID
	WaitMs int64 `json:"waitMs,omitempty" max:"600000" jsonschema:"Wait up to this long for a decision"`
}

func (c caller) escalationStatus(ctx context.Context, in escalationStatusInput) (escalation, error) {
	for deadline := time.Now().Add(milliseconds(in.WaitMs)); ; {
		e, err := c.api.Escalation(ctx, in.EscalationID)
		if !client.IsUndecided(e) || time.Now().After(deadline) {
			return describeEscalation(e, err)
		}
		if err := wait.For(ctx, min(escalationPoll, time.Until(deadline))); err != nil {
			return escalation{}, err
		}
	}
}

func (c caller) releaseEscalation(ctx context.Context, in escalationID) (escalation, error) {
	return describeEscalation(c.api.ReleaseEscalation(ctx, in.EscalationID))
}
