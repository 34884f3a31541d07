package httpapi

import (
	"net/http"

	"cubby/internal/server/backup/verify"
)

// verifyRoutes is called once, since its checker also answers the other nodes.
func (s *Services) verifyRoutes() []route {
	checker := verify.New(verify.Services{Store: s.Store, Sandboxes: s.Sandboxes, Templates: s.Templates, Tasks: s.Tasks, Volumes: s.Volumes, Cluster: s.Cluster})
	return []route{{"POST /api/verify", forOperators(func(c *call) error {
		verification, err := checker.All(c.Context())
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, verification)
	})}}
}
