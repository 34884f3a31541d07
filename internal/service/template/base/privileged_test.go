//go:build privileged

package base

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "cubby/internal/storage/image/imagetest"
)

// runAgainst runs the real mmdebstrap with a mirror on loopback.
func runAgainst(ctx context.Context, t *testing.T, mirror http.HandlerFunc) error {
	Must(t, Check())
	server := httptest.NewServer(mirror)
	// Close waits for every request, so it also shows that apt has gone.
	defer server.Close()
	work := t.TempDir()
	args := []string{"--mode=root", "--variant=apt", "--format=tar", suite, "-", "deb " + server.URL + " " + suite + " main"}
	err := runMmdebstrap(ctx, work, args, func(io.Reader) error { return nil }, func(string) {})

	mounts, readErr := os.ReadFile("/proc/self/mountinfo")
	if readErr != nil || strings.Contains(string(mounts), work) {
		t.Errorf("a mount is left under %s: %v", work, readErr)
	}
	return err
}

func TestAFailedBootstrapShowsWhy(t *testing.T) {
	err := runAgainst(t.Context(), t, http.NotFound)
	if err == nil || !strings.Contains(err.Error(), "reaches a Debian mirror") || !strings.Contains(err.Error(), "404") {
		t.Errorf("got %v", err)
	}
}

func TestCancellingEndsTheBootstrapAndItsChildren(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := runAgainst(ctx, t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestTheProfileIsSilentAndKeepsPath(t *testing.T) {
	dir := t.TempDir()
	profile := strings.ReplaceAll(string(recipeFile("profile")), "/etc/", dir+"/")
	check := func(want string) {
		t.Helper()
		for _, shell := range []string{"bash", "sh"} {
			cmd := exec.CommandContext(t.Context(), shell, "-c", profile+`echo "$? $PATH $ADDED"`)
			cmd.Env = []string{"PATH=/given"}
			if output, err := cmd.CombinedOutput(); err != nil || string(output) != want {
				t.Errorf("%s printed %q: %v", shell, output, err)
			}
		}
	}
	check("0 /given \n")
	Must(t, os.Mkdir(filepath.Join(dir, "profile.d"), 0o700))
	Must(t, os.WriteFile(filepath.Join(dir, "profile.d", "two words.sh"), []byte("ADDED=yes"), 0o600))
	check("0 /given yes\n")
}
