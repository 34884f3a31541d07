package base

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	. "cubby/internal/storage/image/imagetest"
)

func TestCheckSaysHowToInstall(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := Build(t.Context(), newStore(t), Options{}, func(string) {})
	if err == nil || !strings.Contains(err.Error(), "apt-get install mmdebstrap") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyDebiansMirrorsAreTakenFromTheHost(t *testing.T) {
	signed := "deb [signed-by=" + keyring + "] "
	for targets, want := range map[string][]string{
		"bookworm https://vendor.test/\nbookworm http://m.test/debian/\nbookworm-updates http://me:secret@m.test/debian/\nbookworm-security https://s.test/\n": {
			signed + "http://m.test/debian/ trixie main",
			signed + "http://m.test/debian/ trixie-updates main",
			signed + "https://s.test/ trixie-security main",
		},
		"noble http://m.test/ubuntu/\nnoble-updates http://m.test/ubuntu/\n": nil,
		"trixie-updates mirror+file:/etc/apt/mirrors/debian.list/\n":         nil,
		"": nil,
	} {
		if got := debianSources(targets); !slices.Equal(got, want) {
			t.Errorf("%q gave %q", targets, got)
		}
	}
	proxy := `Acquire::http::Proxy "http://proxy.test";` + "\n"
	if got := networkSettings(`DPkg::Post-Invoke:: "true";` + "\n" + proxy + `Acquire::AllowInsecureRepositories "1";`); got != proxy {
		t.Errorf("kept %q", got)
	}
}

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
