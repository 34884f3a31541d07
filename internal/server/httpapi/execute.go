package httpapi

import (
	"net/http"

	"cubby/internal/proto/rest"
)

func (s *Services) execute(c *call, body rest.ExecuteRequest) error {
	// The project's leader has the sessions. Any node that is not draining serves a call without one.
	var err error
	if body.Session != "" {
		err = s.Cluster.ProjectLeader(c.Context(), c.project())
	} else {
		err = s.Cluster.RedirectIfDraining()
	}
	if err != nil {
		return err
	}
	response, err := s.Execute.Execute(c.Context(), c.caller, body)
	if err != nil {
		return err
	}
	c.target = response.SandboxID
	return c.reply(http.StatusOK, response)
}

func (s *Services) endExecuteSession(c *call) error {
	return c.done(s.Execute.EndSession(c.Context(), c.caller, c.PathValue("session")))
}
