package httpapi

import (
	"net/http"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/apierr"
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
	return c.doneUnless(s.Sandboxes.Kill(c.Context(), c.project(), c.sandboxID()))
}

func (s *Services) connectSandbox(c *call) error { return s.connect(c, false) }
func (s *Services) resumeSandbox(c *call) error  { return s.connect(c, true) }

func (s *Services) connect(c *call, onlyPaused bool) error {
	var body rest.ConnectRequest
	if err := c.decode(&body); err != nil {
		return err
	}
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
	if err != nil {
		return err
	}
	status := http.StatusOK
	if resumed {
		status = http.StatusCreated
	}
	return c.reply(status, s.describeAccess(c, record))
}

func (s *Services) setTimeout(c *call) error {
	var body rest.TimeoutRequest
	if err := c.decode(&body); err != nil {
		return err
	}
	if body.Timeout == nil {
		return apierr.New(apierr.Invalid, "timeout is missing: give the seconds that the sandbox has left")
	}
	return c.doneUnless(s.Sandboxes.SetTimeout(c.Context(), c.project(), c.sandboxID(), *seconds(body.Timeout)))
}

func (s *Services) setRetention(c *call) error {
	var body rest.RetentionRequest
	if err := c.decode(&body); err != nil {
		return err
	}
	return c.doneUnless(s.Sandboxes.SetRetention(c.Context(), c.project(), c.sandboxID(), retention(body.PausedRetentionSeconds)))
}
