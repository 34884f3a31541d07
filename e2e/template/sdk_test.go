package template

import (
	"net/http"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/internal/storage/image/imagetest"
)

const (
	registryPassword = "dummy-registry-password"
	googleKey        = `{"private_key":"dummy-google-key"}`
)

// requireLogin makes a registry private. Its errors repeat what they were sent, as a careless one's may.
func requireLogin(registry http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		if user == "robot" && password == registryPassword || user == "_json_key" && password == googleKey {
			registry.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		http.Error(w, "refused "+password, http.StatusUnauthorized)
	})
}

func TestTemplatesThroughTheSDKs(t *testing.T) {
	t.Parallel()
	for sdk, run := range harness.InOrder(map[string]func(*testing.T, *harness.Server, ...string){
		"JavaScript": func(t *testing.T, server *harness.Server, env ...string) { server.NodeTest(t, "templates", env...) },
		"Python": func(t *testing.T, server *harness.Server, env ...string) {
			server.Pytest(t, "newest", "templates", env...)
		},
	}) {
		t.Run(sdk, func(t *testing.T) {
			t.Parallel()
			server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0", "--allow-egress", "127.0.0.1/32"}})
			image := imagetest.Serve(t, users.ImageFromBase(t, server, users.BareRoot), requireLogin)
			run(t, server, "CUBBY_TEST_IMAGE="+image, "CUBBY_TEST_PASSWORD="+registryPassword, "CUBBY_TEST_GCP_KEY="+googleKey)
			for _, secret := range []string{registryPassword, "dummy-google-key"} {
				if found := fixture.FilesHolding(t, server, secret); found != nil {
					t.Errorf("%s is kept in %s", secret, found)
				}
			}
		})
	}
}
