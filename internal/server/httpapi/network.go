package httpapi

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"cubby/internal/host/egress"
	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
)

func (s *Services) setNetwork(c *call, body rest.NetworkUpdate) error {
	settings, err := s.readEgress(c, body)
	if err != nil {
		return err
	}
	return c.done(s.Sandboxes.SetEgress(c.Context(), c.project(), c.sandboxID(), settings))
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
	return c.ok(describeAll(decisions, func(d model.Decision) rest.NetworkDecision {
		return rest.NetworkDecision{
			Protocol: d.Protocol, Host: d.Host, Address: d.Address, Allowed: d.Allowed, Reason: d.Reason,
			Count: d.Count, FirstAt: d.FirstAt, LastAt: d.LastAt,
		}
	}), err)
}

func (s *Services) getPort(c *call) error {
	record, err := s.Sandboxes.Get(c.Context(), c.project(), c.sandboxID())
	if err != nil {
		return err
	}
	port, err := strconv.ParseUint(c.PathValue("port"), 10, 16)
	if err != nil || port == 0 {
		return invalid("the port is %.50q, and must be from 1 to 65535", c.PathValue("port"))
	}
	if agentapi.OwnsPort(int(port)) {
		return invalid("port %d is Cubby's own", port)
	}
	scheme := cmp.Or(s.Public.Scheme, c.scheme())
	described := rest.Port{URL: fmt.Sprintf("%s://%d-%s.%s", scheme, port, record.ID, s.domain(c))}
	if record.Settings.Network.PrivateTraffic {
		described.TrafficAccessToken = s.Tokens.For(project.Traffic, record.ID)
	}
	return c.reply(http.StatusOK, described)
}

// scheme is the one that the client used, perhaps to a proxy in front.
func (c *call) scheme() string {
	if c.TLS != nil || c.Header.Get("X-Forwarded-Proto") == "https" {
		return "https"
	}
	return "http"
}
