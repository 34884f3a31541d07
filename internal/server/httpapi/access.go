package httpapi

import (
	"net/http"

	"cubby/internal/proto/rest"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/util/apierr"
)

var errNotOperator = apierr.New(apierr.Forbidden, "this takes an operator's key: an admin's of the project %s", project.Default)

// authenticate finds the caller, in the project that the request selects, and puts it in the call's context.
func (s *Services) authenticate(c *call) (err error) {
	if c.caller, err = s.Keys.Authenticate(c.Context(), project.KeyIn(c.Header)); err != nil {
		return err
	}
	c.caller, err = s.Keys.Select(c.Context(), c.caller, c.Header.Get(rest.ProjectHeader), c.Method == http.MethodGet)
	if err != nil {
		return err
	}
	c.ctx = project.WithCaller(c.ctx, c.caller)
	return nil
}

// authorize applies the route's access rule.
func (s *Services) authorize(c *call) error {
	switch rule := c.route.access; {
	case rule == public || rule == anyCaller:
		return nil
	case rule == noKey:
		if caller, _ := project.CallerIn(c.Context()); caller.Sandbox != nil {
			return apierr.New(apierr.Forbidden, "%s is not offered at the gateway", c.route.pattern)
		}
	case rule == sandboxOwner && !c.caller.Admin:
		if _, err := s.Profiles.Sandbox(c.Context(), c.caller, c.sandboxID()); err != nil && !s.ownedBefore(c) {
			return err
		}
	case !c.caller.Admin:
		return policy.Forbid("%s takes an admin's key, and %s is limited to profiles", c.route.pattern, c.caller.ID())
	case rule == operator && !c.caller.Operator:
		return errNotOperator
	}
	return nil
}

// ownedBefore lets a caller read the logs of its sandboxes that have ended.
func (s *Services) ownedBefore(c *call) bool {
	creator, err := s.Store.CreatorInLog(c.Context(), c.project(), c.sandboxID())
	return err == nil && c.caller.Owns(creator)
}
