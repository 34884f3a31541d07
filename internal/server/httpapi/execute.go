package httpapi

import (
	"net/http"

	"cubby/internal/proto/rest"
	"cubby/internal/service/execute"
)

func (s *Services) execute(c *call) error {
	var body rest.ExecuteRequest
	if err := c.decodeUpTo(execute.MaxRequestBytes, &body); err != nil {
		return err
	}
	elsewhere := s.Cluster.RedirectIfDraining()
	if body.Session != "" {
		elsewhere = s.Cluster.ProjectLeader(c.Context(), c.project())
	}
	if elsewhere != nil {
		return elsewhere
	}
	answer, err := s.Execute.Execute(c.Context(), c.caller, body)
	if err != nil {
		return err
	}
	c.target = answer.SandboxID
	return c.reply(http.StatusOK, answer)
}

func (s *Services) endExecuteSession(c *call) error {
	return c.doneUnless(s.Execute.EndSession(c.Context(), c.caller, c.PathValue("session")))
}
