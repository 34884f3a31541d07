package httpapi

import (
	"net/http"
	"time"

	"cubby/internal/host/egress"
	"cubby/internal/model"
	"cubby/internal/proto/rest"
)

func (s *Services) setNetwork(c *call) error {
	var body rest.NetworkUpdate
	if err := c.decode(&body); err != nil {
		return err
	}
	settings, err := s.readEgress(c, body)
	if err != nil {
		return err
	}
	return c.doneUnless(s.Sandboxes.SetEgress(c.Context(), c.project(), c.sandboxID(), settings))
}

func (s *Services) networkDecisions(c *call) error {
	// The latest decisions are only in the memory of the sandbox's node. If that is down, the stored ones will do.
	record, err := s.Sandboxes.Get(c.Context(), c.project(), c.sandboxID())
	if err == nil && record.State == model.Running && record.Node != "" && record.Node != s.Cluster.ID {
		if s.forward(c, record.Node) == nil {
			return nil
		}
	}
	decisions, err := s.Gateway.Decisions(c.Context(), egress.Owner{Project: c.project(), Sandbox: c.sandboxID()})
	if err == nil && len(decisions) == 0 {
		// Only the event log tells a sandbox that made no connection from one that never existed.
		_, err = s.Sandboxes.Logs(c.Context(), c.project(), c.sandboxID(), time.Unix(0, 0), 1)
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, describeAll(decisions, func(d model.Decision) rest.NetworkDecision {
		return rest.NetworkDecision{
			Protocol: d.Protocol, Host: d.Host, Address: d.Address, Allowed: d.Allowed, Reason: d.Reason,
			Count: d.Count, FirstAt: d.FirstAt, LastAt: d.LastAt,
		}
	}))
}
