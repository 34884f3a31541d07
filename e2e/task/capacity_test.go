package task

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
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

func TestWaitingForRoomHarmsNothing(t *testing.T) {
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0", "--overcommit=4"}})
	big := fixture.FillHost(t, server)
	var hog rest.Sandbox
	hog.SandboxID = server.List(t)[0]
	makeRoom := func(t *testing.T) { server.Call(t, "DELETE", "/sandboxes/"+hog.SandboxID, nil, nil) }
	takeRoom := func(t *testing.T) { server.Call(t, "POST", "/api/sandboxes", big, &hog) }

	t.Run("a task that never starts", func(t *testing.T) {
		u := users.NewTasks(t, server)
		makeRoom(t)
		u.Runs(harness.JSON{
			"session": "s", "command": users.LeaveWork, "memoryMB": big["memoryMB"], "diskSizeMB": big["diskSizeMB"],
		}, "succeeded")
		takeRoom(t)
		u.GivesUpWaiting("s", "no room")
		makeRoom(t)
		defer takeRoom(t)
		u.HasItsWork("s")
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
				if reply, err := server.Send(request); err != nil || reply.Status != 503 ||
					!strings.Contains(string(reply.Body), "no room") {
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
		u := users.NewTasks(t, server)
		u.Runs(harness.JSON{"session": "damaged", "command": users.LeaveWork}, "succeeded")
		images, _ := filepath.Glob(filepath.Join(server.DataDir, "snapshots", "*", "memory", "checkpoint.img"))
		images = slices.DeleteFunc(images, func(image string) bool { return strings.Contains(image, "/cache-") })
		u.Same(len(images), 1)
		harness.Must(t, os.Rename(images[0], images[0]+".away"))
		u.Runs(harness.JSON{"session": "damaged", "command": "true", "timeoutMs": 10_000}, "sandbox_failed")
		harness.Must(t, os.Rename(images[0]+".away", images[0]))
		u.HasItsWork("damaged")
	})
	t.Run("a task that waits for its quota leaves the processes", func(t *testing.T) {
		u := users.NewTasks(t, server)
		u.Runs(harness.JSON{"session": "quota", "command": users.LeaveWork}, "succeeded")
		admin := users.Admin(t, server)
		admin.OK("project", "quota", "default", "--sandboxes", "1")
		defer admin.OK("project", "quota", "default", "--sandboxes", "unlimited")
		hog := server.Create(t, nil)
		u.GivesUpWaiting("quota", "running sandboxes")
		hog.Kill(t)
		u.HasItsWork("quota")
	})
	t.Run("a task that cannot be set up leaves the processes", func(t *testing.T) {
		u := users.NewTasks(t, server)
		u.Runs(harness.JSON{"session": "setup", "command": users.LeaveWork}, "succeeded")
		u.Runs(harness.JSON{
			"session": "setup", "command": "true", "files": []harness.JSON{{"path": "work/under-a-file", "content": "x"}},
		}, "setup_failed")
		u.HasItsWork("setup")
	})
	t.Run("a slow end of a session holds up no other task", func(t *testing.T) { slowEndOfSession(users.NewTasks(t, server)) })
}

func slowEndOfSession(u users.Tasks) {
	task, _ := u.Runs(harness.JSON{"session": "slow", "command": "true"}, "succeeded")
	path := "/sandboxes/" + u.Server.Connect(u.T, task.SandboxID).ID
	// A pause that waits for a stopped machine keeps the kill waiting too.
	machine := harness.FootprintOf(u.Server.DataDir).Processes
	delete(machine, u.Server.PID())
	signal := func(signal unix.Signal) {
		for pid := range machine {
			_ = unix.Kill(pid, signal) // It may have ended.
		}
	}
	var held sync.WaitGroup
	defer held.Wait()
	signal(unix.SIGSTOP)
	defer signal(unix.SIGCONT)
	held.Go(func() { _, _ = u.Server.Try("POST", path+"/pause", harness.JSON{"requireHealthyGuest": true}) })
	isHeldUp := func(route, body string) func() error {
		return func() error {
			ctx, cancel := context.WithTimeout(u.Context(), time.Second)
			defer cancel()
			request, _ := http.NewRequestWithContext(ctx, "POST", u.Server.URL+route, strings.NewReader(body))
			request.Header.Set("X-API-Key", harness.APIKey)
			if reply, err := u.Server.Send(request); !errors.Is(err, context.DeadlineExceeded) {
				return fmt.Errorf("%s was not held up: %s", route, reply)
			}
			return nil
		}
	}
	harness.Eventually(u.T, isHeldUp(path+"/timeout", `{"timeout": 600}`))
	ended := make(chan struct{})
	held.Go(func() {
		defer close(ended)
		if reply, err := u.Server.Try("DELETE", "/api/tasks/sessions/slow", nil); err != nil ||
			reply.Status != http.StatusNoContent {
			u.Errorf("ending the session: %s, %v", reply, err)
		}
	})
	u.Same(isHeldUp(path+"/timeout", `{"timeout": 600}`)(), nil)
	u.Cancel(u.Submit(harness.JSON{"command": "sleep 300"}).ID)
	select {
	case <-ended:
		u.Fatal("another task had to wait for the end of the session")
	default:
	}
}
