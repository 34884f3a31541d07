package store

import (
	"context"
	"time"
)

// Trust says who made a sandbox, and what binds it. It is stored as JSON.
type Trust struct {
	// ForbidEmulation keeps the sandbox off microVMs that run in software.
	ForbidEmulation bool `json:"forbidEmulation,omitempty"`
	// Creator is "key:NAME" or "sandbox:ID".
	Creator string `json:"creator,omitempty"`
	Profile string `json:"profile,omitempty"`
	// EndsBy is when it is destroyed, in whatever state. Zero is never.
	EndsBy time.Time `json:"endsBy,omitzero"`
	// Escalation is the one that it was granted for.
	Escalation string `json:"escalation,omitempty"`
	// CallsAPI says that it may make sandboxes of its own, which end with it.
	CallsAPI bool `json:"callsAPI,omitempty"`
}

// Bound gives at, or EndsBy if that is sooner.
func (t Trust) Bound(at time.Time) time.Time {
	if t.Over(at) {
		return t.EndsBy
	}
	return at
}

// Over reports whether the sandbox must be gone at that time.
func (t Trust) Over(at time.Time) bool { return !t.EndsBy.IsZero() && !at.Before(t.EndsBy) }

// Origin says where a snapshot comes from. It is stored as JSON.
type Origin struct {
	// Owner is the caller that took it, or empty for an admin.
	Owner string `json:"owner,omitempty"`
	// Profile is that of the sandbox that was saved.
	Profile string `json:"profile,omitempty"`
}

// OrphanedSandboxes lists, for every project, those that were made by a sandbox which has ended.
func (s *Store) OrphanedSandboxes(ctx context.Context) ([]Sandbox, error) {
	return queryAll(ctx, s, s.scanSandbox, selectSandboxes+` AS made
		WHERE creator LIKE 'sandbox:%' AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE id = substr(made.creator, 9))`)
}

// CreatorInLog gives who made a sandbox, for as long as its log is kept.
func (s *Store) CreatorInLog(ctx context.Context, project, sandboxID string) (string, error) {
	return queryOne(ctx, s, scanValue[string], `SELECT creator FROM sandbox_events WHERE sandbox_id = $1 AND project = $2 ORDER BY at LIMIT 1`, sandboxID, project)
}
