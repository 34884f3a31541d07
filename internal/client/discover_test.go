package client

import (
	"encoding/json"
	"errors"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cubby/internal/proto/local"
)

func TestDiscover(t *testing.T) {
	listening, closed := httptest.NewServer(nil), httptest.NewServer(nil)
	defer listening.Close()
	closed.Close()
	ended := exec.Command(os.Args[0], "-test.run=^$")
	if err := ended.Run(); err != nil {
		t.Fatal(err)
	}
	live := local.Server{URL: listening.URL, PID: os.Getpid()}

	for name, test := range map[string]struct {
		server   local.Server
		url, key string
		want     string
	}{
		"both on disk":           {live, "", "", listening.URL + " saved"},
		"both in variables":      {live, closed.URL + "/", "given\r\n", closed.URL + " given"},
		"own key, local server":  {live, "", "given", listening.URL + " given"},
		"the local server named": {live, listening.URL + "/", "", listening.URL + " saved"},
		"another server named":   {live, closed.URL, "", "CUBBY_URL is set but CUBBY_API_KEY is not"},
		"no URL":                 {live, "localhost:8787", "given", "is not a server's URL"},
		"never started":          {local.Server{}, "", "", ErrNoServer.Error()},
		"crashed, port reused":   {local.Server{URL: listening.URL, PID: ended.Process.Pid}, "", "", ErrNoServer.Error()},
		"crashed, pid reused":    {local.Server{URL: closed.URL, PID: os.Getpid()}, "", "", ErrNoServer.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv(local.DataDirVariable, dir)
			t.Setenv(URLVariable, test.url)
			t.Setenv(KeyVariable, test.key)
			if test.server.URL != "" {
				text, _ := json.Marshal(test.server)
				err := errors.Join(
					os.WriteFile(filepath.Join(dir, local.ServerFile), text, 0o644),
					os.WriteFile(filepath.Join(dir, local.AdminKeyFile), []byte("saved\n"), 0o600))
				if err != nil {
					t.Fatal(err)
				}
			}
			if c, err := Discover(""); err != nil && !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want %s", err, test.want)
			} else if err == nil && c.URL()+" "+c.Key() != test.want {
				t.Errorf("got %s %s, want %s", c.URL(), c.Key(), test.want)
			}
		})
	}
}
