package users

import (
	"net/http"
	"testing"

	"cubby/e2e/harness"
	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

// Execute calls POST /api/execute, which must succeed.
func Execute(t *testing.T, server *harness.Server, request harness.JSON) (response rest.ExecuteResponse) {
	t.Helper()
	server.Call(t, http.MethodPost, "/api/execute", request, &response)
	return response
}

// Client returns a Go client that has the admin key.
func Client(t *testing.T, server *harness.Server) *client.Client {
	api, err := client.New(server.URL, harness.APIKey)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(api.Close)
	return api
}
