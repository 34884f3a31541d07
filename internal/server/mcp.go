package server

import (
	"net/http"
	"strings"

	"cubby/internal/client"
	"cubby/internal/client/mcp"
	"cubby/internal/service/project"
)

// withMCP serves /mcp in front of the API. The MCP tools call front's handler in process, with their caller's own key,
// or as the caller in the request's context.
func (s *Server) withMCP(api http.Handler, front *http.Server) http.Handler {
	tools := mcp.NewHandler(func(r *http.Request) (*client.Client, error) {
		key := project.KeyIn(r.Header)
		_, err := s.keys.Authenticate(r.Context(), key)
		return client.InProcess(front.Handler, r, key), err
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.TrimSuffix(r.URL.Path, "/") == "/mcp" {
			tools.ServeHTTP(w, r)
		} else {
			api.ServeHTTP(w, r)
		}
	})
}
