package httpapi

import (
	"cmp"
	"errors"
	"log/slog"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// audit records the outcome of a call, unless the request was merely invalid, or is for another node.
func (s *Services) audit(c *call, outcome error) {
	action := c.route.action
	if action == "" {
		return
	}
	_, parameter, _ := strings.Cut(c.route.pattern, "{")
	parameter, _, _ = strings.Cut(parameter, "}")
	entry := model.AuditEntry{
		Project: c.project(), At: time.Now(), Actor: c.caller.ID(), Action: action,
		Target: cmp.Or(c.target, c.PathValue(parameter)), Outcome: model.AuditDone, Detail: c.detail,
	}
	switch apiErr, isAPIErr := errors.AsType[*apierr.Error](outcome); {
	case outcome == nil && strings.HasPrefix(action, "escalation."):
		return // The database audits each step of an escalation.
	case outcome == nil:
	case !isAPIErr:
		entry.Outcome = model.AuditFailed
	case apiErr.Kind == apierr.Forbidden || apiErr.Kind == apierr.TooMany:
		entry.Outcome, entry.Detail = model.AuditRefused, apiErr.Error()
	case apiErr.Kind == apierr.Failed || apiErr.Kind == apierr.NoSpace:
		entry.Outcome, entry.Detail = model.AuditFailed, apiErr.Error()
	default:
		return
	}
	// The call does not fail with the log: a full disk must not keep a user from the kill that frees it.
	if err := s.Store.Audit(c.Context(), entry); err != nil {
		slog.Error("cannot write to the audit log", "actor", entry.Actor, "action", action, "target", entry.Target, "error", err)
	}
}

func (s *Services) listAudit(c *call, page db.Page) ([]rest.AuditEntry, string, error) {
	since, err := c.time("since", time.Time{})
	if err != nil {
		return nil, "", err
	}
	entries, next, err := s.Store.AuditLog(c.Context(), db.AuditFilter{
		Project: c.project(), Actor: strings.ToLower(c.query("actor")), Action: strings.ToLower(c.query("action")),
		Target: c.query("target"), Since: since,
	}, page)
	return describeAll(entries, func(e model.AuditEntry) rest.AuditEntry {
		return rest.AuditEntry{At: e.At, Actor: e.Actor, Action: e.Action, Target: e.Target, Outcome: e.Outcome, Detail: e.Detail}
	}), next, err
}
