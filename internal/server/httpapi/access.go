package httpapi

import (
	"slices"
	"strings"

	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// A caller who is no admin may use the routes below, and those of a sandbox that
// it made. So a new route is closed to it until it is listed.

// ownerAwareRoutes keep such a caller to its profiles, and to what it made.
var ownerAwareRoutes = []string{
	"POST /api/sandboxes", "POST /v2/sandboxes", "POST /sandboxes", "GET /v2/sandboxes", "GET /sandboxes",
	"GET /snapshots", "DELETE /templates/{templateID}",
	"GET /api/whoami", "POST /api/sealed-values", "GET /api/profiles", "GET /api/runtimes",
	"GET /api/templates/built-in", "GET /api/templates/{name}/prepare", "GET /templates", "GET /v2/templates",
}

// ownerAwareAreas do so on every route beneath them.
var ownerAwareAreas = []string{"/api/execute", "/api/tasks", "/api/escalations", "/mcp"}

// guarded is a route's handler, behind the check of who may call it.
func (s *Services) guarded(each route) func(*call) error {
	path := each.pattern[strings.Index(each.pattern, "/"):]
	if slices.Contains(ownerAwareRoutes, each.pattern) ||
		slices.ContainsFunc(ownerAwareAreas, func(area string) bool { return strings.HasPrefix(path+"/", area+"/") }) {
		return each.handle
	}
	return func(c *call) error {
		switch {
		case c.caller.Admin:
		case c.sandboxID() == "":
			return apierr.New(apierr.Forbidden, "%s takes an admin's key, and %s is limited to profiles", each.pattern, c.caller.ID()).WithCode(policy.Code)
		default:
			if _, err := s.Profiles.Sandbox(c.Context(), c.caller, c.sandboxID()); err != nil && !s.ownedBefore(c) {
				return err
			}
		}
		return each.handle(c)
	}
}

// ownedBefore lets a caller read the logs of its sandboxes that have ended.
func (s *Services) ownedBefore(c *call) bool {
	creator, err := s.Store.CreatorInLog(c.Context(), c.project(), c.sandboxID())
	return err == nil && c.caller.Owns(creator)
}

// checkOwnSnapshot lets a caller who is no admin through only to its own snapshots.
func (s *Services) checkOwnSnapshot(c *call, name string) error {
	if c.caller.Admin {
		return nil
	}
	summary, err := s.Templates.Describe(c.Context(), c.project(), name)
	if err = db.IgnoreDamage(err); err == nil && !c.caller.Owns(summary.Owner) {
		err = apierr.New(apierr.NotFound, "snapshot %.200q was not found among those of %s", name, c.caller.ID())
	}
	return err
}

// notAtGateway closes a route that takes a token to sandboxes, for which it would be a way out.
func notAtGateway(each route) func(*call) error {
	return func(c *call) error {
		if caller, _ := project.CallerIn(c.Context()); caller.Sandbox != nil && each.pattern != healthRoute {
			return apierr.New(apierr.Forbidden, "%s is not offered at the gateway", each.pattern)
		}
		return each.handle(c)
	}
}
