package model

import "time"

type EscalationStatus string

// The first three are open, and the rest are final.
const (
	EscalationPending EscalationStatus = "pending"
	// EscalationApproved lasts while the sandbox is made.
	EscalationApproved EscalationStatus = "approved"
	EscalationGranted  EscalationStatus = "granted"
	EscalationDenied   EscalationStatus = "denied"
	EscalationReleased EscalationStatus = "released"
	EscalationExpired  EscalationStatus = "expired"
	EscalationFailed   EscalationStatus = "failed"
)

// Escalation is a request for a sandbox of a stronger profile.
type Escalation struct {
	ID        string           `json:"id"`
	Project   string           `json:"project"`
	Requester string           `json:"requester"`
	Status    EscalationStatus `json:"status"`
	Profile   string           `json:"profile"`
	Reason    string           `json:"reason"`
	Duration  time.Duration    `json:"duration"`
	Template  string           `json:"template,omitempty"`
	// Files are copied from SourceSandbox.
	SourceSandbox string    `json:"sourceSandbox,omitempty"`
	Files         []string  `json:"files,omitempty"`
	Sandbox       string    `json:"sandbox,omitempty"`
	CreatedAt     time.Time `json:"createdAt"`
	// ExpiresAt is when a pending escalation expires, or a grant ends.
	ExpiresAt time.Time        `json:"expiresAt,omitzero"`
	Steps     []EscalationStep `json:"steps"`
}

// EscalationStep is one change of an escalation's status.
type EscalationStep struct {
	At     time.Time        `json:"at"`
	Status EscalationStatus `json:"status"`
	By     string           `json:"by"`
	Note   string           `json:"note,omitempty"`
}
