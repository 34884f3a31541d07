package httpapi

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"

	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/util/apierr"
)

func (s *Services) getPort(c *call) error {
	record, err := s.Sandboxes.Get(c.Context(), c.project(), c.sandboxID())
	if err != nil {
		return err
	}
	port, err := strconv.ParseUint(c.PathValue("port"), 10, 16)
	if err != nil || port == 0 {
		return apierr.New(apierr.Invalid, "the port is %.50q, and must be from 1 to 65535", c.PathValue("port"))
	}
	if agentapi.OwnsPort(int(port)) {
		return apierr.New(apierr.Invalid, "port %d is Cubby's own", port)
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
