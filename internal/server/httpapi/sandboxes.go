package httpapi

import (
	"net/http"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
)

func (s *Services) getSandbox(c *call) error {
	record, err := s.Sandboxes.Get(c.Context(), c.project(), c.sandboxID())
	if err != nil {
		return err
	}
	detail := s.describeSandbox(record)
	detail.Domain, detail.EnvdAccessToken = s.domain(c), s.Tokens.For(project.Envd, record.ID)
	detail.AllowInternetAccess, detail.Network = new(!record.Settings.Network.Offline), describeNetwork(record.Settings.Network)
	return c.reply(http.StatusOK, detail)
}

func (s *Services) killSandbox(c *call) error {
	return c.done(s.Sandboxes.Kill(c.Context(), c.project(), c.sandboxID()))
}

func (s *Services) connectSandbox(c *call, body rest.ConnectRequest) error {
	return s.connect(c, body, false)
}
func (s *Services) resumeSandbox(c *call, body rest.ConnectRequest) error {
	return s.connect(c, body, true)
}

func (s *Services) connect(c *call, body rest.ConnectRequest, onlyPaused bool) error {
	// Connect alone would wait for a sandbox that is still starting, which users cannot see yet.
	if _, err := s.Sandboxes.Get(c.Context(), c.project(), c.sandboxID()); err != nil {
		return err
	}
	record, resumed, err := s.Sandboxes.Connect(c.Context(), c.project(), c.sandboxID(), sandbox.ConnectRequest{
		Timeout:    seconds(body.Timeout),
		FilesOnly:  isFalse(body.Memory),
		Size:       model.Size{CPUs: body.CPUCount, MemoryMB: body.MemoryMB},
		AutoPause:  body.AutoPause,
		OnlyPaused: onlyPaused,
	})
	status := http.StatusOK
	if resumed {
		status = http.StatusCreated
	}
	return c.replyUnless(err, status, s.describeAccess(c, record))
}

func (s *Services) setTimeout(c *call, body rest.TimeoutRequest) error {
	if body.Timeout == nil {
		return invalid("timeout is missing: give the seconds that the sandbox has left")
	}
	return c.done(s.Sandboxes.SetTimeout(c.Context(), c.project(), c.sandboxID(), *seconds(body.Timeout)))
}

func (s *Services) setRetention(c *call, body rest.RetentionRequest) error {
	return c.done(s.Sandboxes.SetRetention(c.Context(), c.project(), c.sandboxID(), retention(body.PausedRetentionSeconds)))
}
