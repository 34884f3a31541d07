package sandbox

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

func TestCreateAndKillCyclesLeaveNothing(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	idle := harness.IdleResources(t, server)
	for range 200 {
		sandbox := server.Create(t, nil)
		sandbox.Run(t, "echo data >file; sleep 300 &")
		sandbox.Kill(t)
	}
	harness.AwaitResources(t, server, idle)
}

func TestRestartAdoptsSandboxesAndKeepsTheirDeadlines(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{})
	kept := server.Create(t, harness.JSON{"envVars": harness.JSON{"FOO": "bar"}})
	keptLives := fixture.StartBystander(t, kept)
	overdue, dueLater := server.Create(t, nil), server.Create(t, nil)
	server.Call(t, http.MethodPost, "/sandboxes/"+dueLater.ID+"/timeout", harness.JSON{"timeout": 8}, nil)
	server.Call(t, http.MethodPost, "/sandboxes/"+overdue.ID+"/timeout", harness.JSON{"timeout": 1}, nil)

	server.Kill9(t)
	time.Sleep(time.Second) // one deadline passes while no server runs
	server.Restart(t)

	keptLives(t)
	if got := kept.Run(t, "echo $FOO"); got != "bar\n" {
		t.Errorf("FOO is %q", got)
	}
	if again := server.Connect(t, kept.ID); again.AccessToken != kept.AccessToken {
		t.Error("the access token changed")
	}
	if got := kept.Exec(t, "", fixture.MemoryHog); got.ExitCode == 0 || !strings.Contains(got.Stderr+got.Reason, "memory") {
		t.Errorf("an adopted sandbox has lost its memory limit: %s", got)
	}
	keptLives(t)
	harness.Eventually(t, func() error {
		if ids := server.List(t); !slices.Equal(ids, []string{kept.ID}) {
			return fmt.Errorf("the server has %q, want only %s", ids, kept.ID)
		}
		return nil
	})
}

func TestRestartRemovesWhatWasHalfMade(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	idle := harness.IdleResources(t, server)
	// Each crash comes at another stage of the creates that are under way.
	for _, delay := range []time.Duration{0, 30 * time.Millisecond, 100 * time.Millisecond, 300 * time.Millisecond} {
		var creates sync.WaitGroup
		acknowledged := make([]harness.Reply, 4)
		for i := range acknowledged {
			creates.Go(func() {
				acknowledged[i], _ = server.Try(http.MethodPost, "/v2/sandboxes", harness.JSON{"templateID": "base"})
			})
		}
		harness.Eventually(t, func() error {
			if len(harness.FootprintOf(server.DataDir).Cgroups) == len(idle.Cgroups) {
				return fmt.Errorf("no create has begun")
			}
			return nil
		})
		time.Sleep(delay)
		server.Kill9(t)
		creates.Wait()
		server.Restart(t)

		// What is listed must be whole, and what was acknowledged must be listed.
		ids := server.List(t)
		for _, reply := range acknowledged {
			listed := slices.ContainsFunc(ids, func(id string) bool { return strings.Contains(string(reply.Body), id) })
			if reply.Status == http.StatusCreated && !listed {
				t.Errorf("lost a sandbox that was acknowledged: %s", reply)
			}
		}
		for _, id := range ids {
			sandbox := server.Connect(t, id)
			sandbox.Run(t, "true")
			sandbox.Kill(t)
		}
		harness.AwaitResources(t, server, idle)
	}
}

func TestSecondServerOnOneFolderIsRefused(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{})
	sandbox := server.Create(t, nil)
	got := server.CLI(t, "serve", "--listen", "127.0.0.1:0", "--data-dir", server.DataDir)
	if got.ExitCode == 0 || !strings.Contains(got.Stderr, server.DataDir) {
		t.Errorf("want a refusal that names the folder, got %s", got)
	}
	sandbox.Run(t, "true")
	if found, err := os.ReadFile(filepath.Join(server.DataDir, "server.json")); !strings.Contains(string(found), server.URL) {
		t.Errorf("server.json no longer names the first server: %s, %v", found, err)
	}
}
