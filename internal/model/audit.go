package model

import "time"

// The outcomes of an audited action.
const (
	AuditDone    = "done"
	AuditRefused = "refused"
	AuditFailed  = "failed"
)

// ByServer is the actor of actions that no caller requested.
const ByServer = "server"

// AuditEntry says who did what.
type AuditEntry struct {
	Project, ID string
	At          time.Time
	// Action is like "sandbox.create", and Target names what it was done to.
	Actor, Action, Target string
	Outcome, Detail       string
}
