package httpapi

import "net/http"

// verifyRoutes is called once, since its checker also answers the other nodes.
func (s *Services) verifyRoutes() []route {
	return []route{{"POST /api/verify", forOperators(func(c *call) error {
		verification, err := s.Verifier.All(c.Context())
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, verification)
	})}}
}
