package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
)

const (
	leaveWork = "echo kept >work; setsid sleep 1000 >/dev/null 2>&1 &"
	showWork  = "cat work; grep -hx sleep /proc/*/comm"
)

func (u taskUser) waitsFor(id, text string) {
	u.Helper()
	harness.Eventually(u.T, func() error {
		if task := u.get(id); task.Status != "queued" || !strings.Contains(task.WaitingFor, text) {
			return fmt.Errorf("the task is %s, waiting for %q", task.Status, task.WaitingFor)
		}
		return nil
	})
}

// givesUpWaiting has one task of a session cancelled, and another time out, while they wait for that.
func (u taskUser) givesUpWaiting(session, what string) {
	u.Helper()
	id := u.submit(harness.JSON{"session": session, "command": "true"}).ID
	u.waitsFor(id, what)
	u.cancel(id)
	u.ends(id, "cancelled")
	u.runs(harness.JSON{"session": session, "command": "true", "timeoutMs": 500}, "timed_out")
}

func (u taskUser) hasItsWork(session string) {
	u.Helper()
	task, output := u.runs(harness.JSON{"session": session, "command": showWork}, "succeeded")
	u.same([]any{task.Resumed, output}, []any{true, "kept\nsleep\n"})
}

func TestWaitingForRoomHarmsNothing(t *testing.T) {
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0", "--overcommit=4"}})
	big := fillTheHost(t, server)
	var hog rest.Sandbox
	hog.SandboxID = server.List(t)[0]
	makeRoom := func(t *testing.T) { server.Call(t, "DELETE", "/sandboxes/"+hog.SandboxID, nil, nil) }
	takeRoom := func(t *testing.T) { server.Call(t, "POST", "/api/sandboxes", big, &hog) }

	t.Run("a task that never starts", func(t *testing.T) {
		u := taskUser{t, server}
		makeRoom(t)
		u.runs(harness.JSON{"session": "s", "command": leaveWork, "memoryMB": big["memoryMB"], "diskSizeMB": big["diskSizeMB"]}, "succeeded")
		takeRoom(t)
		u.givesUpWaiting("s", "no room")
		makeRoom(t)
		defer takeRoom(t)
		u.hasItsWork("s")
	})
	t.Run("traffic that cannot wake a sandbox", func(t *testing.T) {
		waking := maps.Clone(big)
		waking["autoPause"], waking["autoResume"] = true, harness.JSON{"enabled": true}
		makeRoom(t)
		sb := server.Create(t, waking)
		server.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", nil, nil)
		takeRoom(t)
		var asking sync.WaitGroup
		for _, route := range []string{"GET /health", "GET /files?path=/etc/passwd", "POST /process.Process/List"} {
			method, path, _ := strings.Cut(route, " ")
			request := sb.Request(t, method, path, nil)
			asking.Go(func() {
				if reply, err := server.Send(request); err != nil || reply.Status != 503 || !strings.Contains(string(reply.Body), "no room") {
					t.Errorf("%s: %s, %v", route, reply, err)
				}
			})
		}
		asking.Wait()
	})
}

func TestSessionsAreLeftAlone(t *testing.T) {
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	t.Run("a snapshot that cannot be read is kept", func(t *testing.T) {
		u := taskUser{t, server}
		u.runs(harness.JSON{"session": "damaged", "command": leaveWork}, "succeeded")
		images, _ := filepath.Glob(filepath.Join(server.DataDir, "snapshots", "*", "memory", "checkpoint.img"))
		images = slices.DeleteFunc(images, func(image string) bool { return strings.Contains(image, "/cache-") })
		u.same(len(images), 1)
		check(t, os.Rename(images[0], images[0]+".away"))
		u.runs(harness.JSON{"session": "damaged", "command": "true", "timeoutMs": 10_000}, "sandbox_failed")
		check(t, os.Rename(images[0]+".away", images[0]))
		u.hasItsWork("damaged")
	})
	t.Run("a task that waits for its quota leaves the processes", func(t *testing.T) {
		u := taskUser{t, server}
		u.runs(harness.JSON{"session": "quota", "command": leaveWork}, "succeeded")
		admin := theAdmin(t, server)
		admin.ok("project", "quota", "default", "--sandboxes", "1")
		defer admin.ok("project", "quota", "default", "--sandboxes", "unlimited")
		hog := server.Create(t, nil)
		u.givesUpWaiting("quota", "running sandboxes")
		hog.Kill(t)
		u.hasItsWork("quota")
	})
	t.Run("a task that cannot be set up leaves the processes", func(t *testing.T) {
		u := taskUser{t, server}
		u.runs(harness.JSON{"session": "setup", "command": leaveWork}, "succeeded")
		u.runs(harness.JSON{"session": "setup", "command": "true", "files": []harness.JSON{{"path": "work/under-a-file", "content": "x"}}}, "setup_failed")
		u.hasItsWork("setup")
	})
	t.Run("a slow end of a session holds up no other task", func(t *testing.T) { slowEndOfSession(taskUser{t, server}) })
}

func slowEndOfSession(u taskUser) {
	task, _ := u.runs(harness.JSON{"session": "slow", "command": "true"}, "succeeded")
	path := "/sandboxes/" + u.server.Connect(u.T, task.SandboxID).ID
	// A pause that waits for a stopped machine keeps the kill waiting too.
	machine := harness.FootprintOf(u.server.DataDir).Processes
	delete(machine, u.server.PID())
	signal := func(signal unix.Signal) {
		for pid := range machine {
			_ = unix.Kill(pid, signal) // It may have ended.
		}
	}
	var held sync.WaitGroup
	defer held.Wait()
	signal(unix.SIGSTOP)
	defer signal(unix.SIGCONT)
	held.Go(func() { _, _ = u.server.Try("POST", path+"/pause", harness.JSON{"requireHealthyGuest": true}) })
	isHeldUp := func(route, body string) func() error {
		return func() error {
			ctx, cancel := context.WithTimeout(u.Context(), time.Second)
			defer cancel()
			request, _ := http.NewRequestWithContext(ctx, "POST", u.server.URL+route, strings.NewReader(body))
			request.Header.Set("X-API-Key", harness.APIKey)
			if reply, err := u.server.Send(request); !errors.Is(err, context.DeadlineExceeded) {
				return fmt.Errorf("%s was not held up: %s", route, reply)
			}
			return nil
		}
	}
	harness.Eventually(u.T, isHeldUp(path+"/timeout", `{"timeout": 600}`))
	ended := make(chan struct{})
	held.Go(func() {
		defer close(ended)
		if reply, err := u.server.Try("DELETE", "/api/tasks/sessions/slow", nil); err != nil || reply.Status != http.StatusNoContent {
			u.Errorf("ending the session: %s, %v", reply, err)
		}
	})
	u.same(isHeldUp(path+"/timeout", `{"timeout": 600}`)(), nil)
	u.cancel(u.submit(harness.JSON{"command": "sleep 300"}).ID)
	select {
	case <-ended:
		u.Fatal("another task had to wait for the end of the session")
	default:
	}
}
