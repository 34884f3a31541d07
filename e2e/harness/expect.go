package harness

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// StartSleeper leaves a process that only a memory snapshot can keep.
const StartSleeper = `setsid sleep 9999 >/dev/null 2>&1 & echo kept >file`

// WantOutput requires what a script prints, without surrounding white space.
func WantOutput(t *testing.T, sb *Sandbox, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(sb.Run(t, script)); got != want {
		t.Fatalf("%s printed %q, want %q", script, got, want)
	}
}

// WantSleeper requires the file that StartSleeper wrote, and that its process is alive or gone.
func WantSleeper(t *testing.T, sb *Sandbox, alive bool) {
	t.Helper()
	want := "kept\n0"
	if alive {
		want = "kept\n1"
	}
	WantOutput(t, sb, `cat file; pgrep -cx sleep; true`, want)
}

// AwaitReply waits for a status, and a text in the body.
func AwaitReply(t *testing.T, server *Server, method, path string, status int, text string) (reply Reply) {
	t.Helper()
	Eventually(t, func() (err error) {
		if reply, err = server.Try(method, path, nil); err != nil || reply.Status != status ||
			!strings.Contains(string(reply.Body), text) {
			return fmt.Errorf("%s %s: want %d and %q, got %s, %v", method, path, status, text, reply, err)
		}
		return nil
	})
	return reply
}

// Stored lists a folder of the data directory, without the caches of templates.
func Stored(s *Server, folder string) []string {
	found, _ := filepath.Glob(filepath.Join(s.DataDir, folder, "*"))
	return slices.DeleteFunc(found, func(path string) bool {
		return strings.HasPrefix(filepath.Base(path), "cache-") || IsSpare(path)
	})
}

// IsSpare reports whether a machine's directory is that of a gVisor kernel that has been given no image.
func IsSpare(machine string) bool {
	has := func(name string) bool {
		_, err := os.Lstat(filepath.Join(machine, name))
		return err == nil
	}
	// A microVM has such a socket too, and its settings in make.json.
	return has("control.sock") && !has("image") && !has("make.json")
}

// AwaitStored waits until Stored lists count entries.
func AwaitStored(t *testing.T, s *Server, folder string, count int) {
	t.Helper()
	Eventually(t, func() error {
		if found := Stored(s, folder); len(found) != count {
			return fmt.Errorf("%s holds %v, want %d", folder, found, count)
		}
		return nil
	})
}

// AwaitGone waits until the API returns 404 for a sandbox.
func AwaitGone(t *testing.T, server *Server, id string) {
	t.Helper()
	Eventually(t, func() error {
		reply, err := server.Try(http.MethodGet, "/sandboxes/"+id, nil)
		if err == nil && reply.Status != http.StatusNotFound {
			err = fmt.Errorf("sandbox %s is still there", id)
		}
		return err
	})
}

// AwaitSandboxCount waits until the server has count sandboxes, and returns their ids.
func AwaitSandboxCount(t *testing.T, server *Server, count int) (ids []string) {
	t.Helper()
	Eventually(t, func() error {
		if ids = server.List(t); len(ids) != count {
			return fmt.Errorf("the sandboxes are %q, and should number %d", ids, count)
		}
		return nil
	})
	return ids
}

func Pause(t *testing.T, s *Server, sb *Sandbox) {
	t.Helper()
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", nil, nil)
}

// WantMachines requires count machines, running or on standby, and returns their folders.
func WantMachines(t *testing.T, s *Server, count int) []string {
	t.Helper()
	// A spare kernel may be half made.
	found := slices.DeleteFunc(Stored(s, "machines"), func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "pids.json"))
		return err != nil
	})
	if len(found) != count {
		t.Fatalf("the machines are %v, want %d", found, count)
	}
	return found
}

// WantReply requires a status, and a text in the body.
func WantReply(t *testing.T, reply Reply, status int, text string) {
	t.Helper()
	if reply.Status != status || !strings.Contains(string(reply.Body), text) {
		t.Fatalf("got %.500s, want %d with %q", reply, status, text)
	}
}

// WantResponse makes an API call, and checks its reply as WantReply does.
func WantResponse(t *testing.T, s *Server, method, path string, in any, status int, text string) {
	t.Helper()
	reply, err := s.Try(method, path, in)
	if err != nil {
		t.Fatal(err)
	}
	WantReply(t, reply, status, text)
}

func WantSame(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}
