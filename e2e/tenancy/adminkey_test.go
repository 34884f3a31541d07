package tenancy

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"cubby/e2e/harness"
)

func TestFirstStartMakesAnAdminKey(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Env: []string{"CUBBY_API_KEY="}, Flags: []string{"--pool-size", "0"}})
	// The harness could not tidy up with a key that it does not know.
	defer server.Stop(t)

	keyFile := filepath.Join(server.DataDir, "admin.key")
	key, err := os.ReadFile(keyFile)
	if key = bytes.TrimSpace(key); err != nil || !regexp.MustCompile(`^e2b_[0-9a-f]{40}$`).Match(key) {
		t.Fatalf("admin.key holds %q, %v", key, err)
	}
	if info, err := os.Stat(keyFile); err != nil || info.Mode().Perm()&0o077 != 0 {
		t.Errorf("others than its owner may use admin.key: %v, %v", info, err)
	}

	server.Restart(t)
	for key, want := range map[string]int{string(key): http.StatusOK, harness.APIKey: http.StatusUnauthorized} {
		request, _ := http.NewRequest(http.MethodGet, server.URL+"/v2/sandboxes", nil)
		request.Header.Set("X-API-Key", key)
		if reply, err := server.Send(request); err != nil || reply.Status != want {
			t.Errorf("want status %d, got %s, %v", want, reply, err)
		}
	}

	files, _ := filepath.Glob(filepath.Join(server.DataDir, "*"))
	for _, file := range files {
		if content, _ := os.ReadFile(file); file != keyFile && bytes.Contains(content, key) {
			t.Errorf("the key is also in %s", file)
		}
	}
	if strings.Contains(server.Log(), string(key)) {
		t.Error("the key is in the log")
	}
}
