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

// actions names, for the audit log, every keyed route that changes something.
var actions = map[string]string{
	"POST /api/sandboxes":                         "sandbox.create",
	"POST /v2/sandboxes":                          "sandbox.create",
	"POST /sandboxes":                             "sandbox.create",
	"DELETE /sandboxes/{sandboxID}":               "sandbox.kill",
	"POST /v2/sandboxes/{sandboxID}/connect":      "sandbox.connect",
	"POST /sandboxes/{sandboxID}/connect":         "sandbox.connect",
	"POST /sandboxes/{sandboxID}/resume":          "sandbox.connect",
	"POST /sandboxes/{sandboxID}/timeout":         "sandbox.timeout",
	"PUT /sandboxes/{sandboxID}/paused-retention": "sandbox.retention",
	"PUT /sandboxes/{sandboxID}/network":          "sandbox.network",
	"POST /sandboxes/{sandboxID}/pause":           "sandbox.pause",
	"POST /sandboxes/{sandboxID}/fork":            "sandbox.fork",
	"POST /sandboxes/{sandboxID}/snapshots":       "sandbox.snapshot",
	"POST /api/sandboxes/{sandboxID}/rollback":    "sandbox.rollback",

	"POST /v3/templates": "template.create",
	"POST /v2/templates/{templateID}/builds/{buildID}":         "template.build",
	"POST /api/templates/{templateID}/builds/{buildID}/cancel": "template.cancel",
	"POST /api/templates/{name}/prepare":                       "template.prepare",
	"PATCH /v2/templates/{templateID}":                         "template.publish",
	"DELETE /templates/{templateID}":                           "template.delete",
	"POST /templates/tags":                                     "template.tag",
	"DELETE /templates/tags":                                   "template.untag",

	"POST /api/execute":                      "execute.run",
	"DELETE /api/execute/sessions/{session}": "execute.end-session",
	"POST /api/tasks":                        "task.submit",
	"POST /api/tasks/{taskID}/cancel":        "task.cancel",
	"DELETE /api/tasks/{taskID}":             "task.delete",
	"DELETE /api/tasks/sessions/{session}":   "task.end-session",

	"POST /api/escalations":                        "escalation.request",
	"POST /api/escalations/{escalationID}/approve": "escalation.approve",
	"POST /api/escalations/{escalationID}/deny":    "escalation.deny",
	"POST /api/escalations/{escalationID}/release": "escalation.release",

	"POST /volumes":                    "volume.create",
	"DELETE /volumes/{volumeID}":       "volume.delete",
	"POST /secrets":                    "secret.create",
	"POST /secrets/{secretID}":         "secret.update",
	"DELETE /secrets/{secretID}":       "secret.delete",
	"POST /api/sealed-values":          "secret.seal",
	"POST /api/keys":                   "key.create",
	"DELETE /api/keys/{name}":          "key.revoke",
	"POST /api/projects":               "project.create",
	"PATCH /api/projects/{name}/quota": "project.quota",
	"DELETE /api/projects/{name}":      "project.delete",
	"POST /api/verify":                 "server.verify",
}

// audited records what came of a route's handler, unless the request was only mistaken.
func (s *Services) audited(pattern string, handle func(*call) error) func(*call) error {
	action := actions[pattern]
	if action == "" {
		return handle
	}
	_, subject, _ := strings.Cut(pattern, "{")
	subject, _, _ = strings.Cut(subject, "}")
	return func(c *call) error {
		err := handle(c)
		entry := model.AuditEntry{
			Project: c.project(), At: time.Now(), Actor: c.caller.ID(), Action: action,
			Target: cmp.Or(c.target, c.PathValue(subject)), Outcome: model.AuditDone, Detail: c.detail,
		}
		switch marked, isMarked := errors.AsType[*apierr.Error](err); {
		case err == nil && strings.HasPrefix(action, "escalation."):
			return nil // The store has audited its steps.
		case err == nil:
		case !isMarked:
			entry.Outcome = model.AuditFailed
		case marked.Kind == apierr.Forbidden || marked.Kind == apierr.TooMany:
			entry.Outcome, entry.Detail = model.AuditRefused, marked.Error()
		case marked.Kind == apierr.Failed || marked.Kind == apierr.NoSpace:
			entry.Outcome, entry.Detail = model.AuditFailed, marked.Error()
		default:
			return err
		}
		// A full disk must not keep a user from the kill that frees it.
		if err := s.Store.Audit(c.Context(), entry); err != nil {
			slog.Error("cannot write to the audit log", "actor", entry.Actor, "action", action, "target", entry.Target, "error", err)
		}
		return err
	}
}

func (s *Services) listAudit(c *call) error {
	query := c.URL.Query()
	filter := db.AuditFilter{Project: c.project(), Actor: strings.ToLower(query.Get("actor")), Action: strings.ToLower(query.Get("action")), Target: query.Get("target")}
	page, err := c.page()
	if err != nil {
		return err
	}
	if filter.Since, err = c.time("since", time.Time{}); err != nil {
		return err
	}
	entries, next, err := s.Store.AuditLog(c.Context(), filter, page)
	if err != nil {
		return err
	}
	return replyPage(c, entries, next, func(e model.AuditEntry) rest.AuditEntry {
		return rest.AuditEntry{At: e.At, Actor: e.Actor, Action: e.Action, Target: e.Target, Outcome: e.Outcome, Detail: e.Detail}
	})
}
