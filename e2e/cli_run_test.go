package e2e

import (
	"fmt"
	"os"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
)

func TestCLIRun(t *testing.T) {
	server := harness.Start(t, harness.Options{})
	run := func(name string, test func(*testing.T, *cliUser)) {
		cliCases(t, server)(name, test)
		if left := server.List(t); len(left) > 0 {
			t.Fatalf("%s left the sandboxes %v", name, left)
		}
	}

	run("inputs and results", func(t *testing.T, u *cliUser) {
		u.here("mkdir data; printf a > data/in; printf b > far; printf old > out")
		u.prints("/workspace", "run", "--put", "data/in", "--put", u.dir+"/far", "--get", "out", "--get", "dist/", "--get", "/tmp/log",
			"-c", "pwd; cat data/in far > out; mkdir dist; printf c > dist/file; printf d > /tmp/log")
		u.holds("out", "ab")
		u.holds("dist/file", "c")
		u.holds("log", "d")
		var result struct {
			Stdout  string
			Fetched []struct{ To string }
		}
		if u.json(&result, "run", "--put", "out", "--get", "out", "-c", "printf e | tee -a out"); result.Stdout != "e" || len(result.Fetched) != 1 {
			t.Errorf("got %+v", result)
		}
		u.holds("out", "abe")
	})

	run("an earlier result neither passes for new nor is lost", func(t *testing.T, u *cliUser) {
		u.here("printf first > out")
		u.exits(3, "moved it to out.previous", "run", "--get", "out", "-c", "echo new > out; exit 3")
		u.here("test ! -e out; printf second > out")
		u.exits(125, "did not produce /workspace/missing", "run", "--get", "out", "--get", "missing", "touch", "out")
		u.here("test ! -e out; printf third > out")
		u.exits(125, "--put nosuch", "run", "--put", "nosuch", "--get", "out", "true")
		u.holds("out.previous", "first")
		u.holds("out.previous.2", "second")
		u.holds("out.previous.3", "third")
	})

	run("an input stays", func(t *testing.T, u *cliUser) {
		u.here("printf source > out")
		u.exits(1, "input too", "run", "--put", "./out", "--get", "out", "-c", "echo > out; false")
		u.exits(125, "did not produce", "run", "--put", ".", "--get", "out", "true")
		u.holds("out", "source")
		u.ok("run", "--put", ".", "--get", "out", "-c", "printf edited > out")
		u.holds("out", "edited")
		u.exits(125, "would both become", "run", "--put", "out", "--put", u.dir+"/sub/out", "true")
	})

	run("it lives until Ctrl-C", func(t *testing.T, u *cliUser) {
		p := u.start("run", "-c", "trap 'echo caught' INT; echo ready; while :; do sleep 0.1; done")
		p.stdout.await(t, "ready")
		id := server.List(t)[0]
		u.ok("sandbox", "timeout", id, "1m")
		harness.Eventually(t, func() error {
			var info rest.SandboxDetail
			if u.json(&info, "sandbox", "info", id); time.Until(info.EndAt) < 2*time.Minute {
				return fmt.Errorf("it still ends at %v", info.EndAt)
			}
			return nil
		})
		u.must(p.Process.Signal(os.Interrupt))
		p.stdout.await(t, "caught")
		u.must(p.Process.Signal(os.Interrupt))
		p.exits(130)
	})

	t.Run("with no server", func(t *testing.T) {
		server.Stop(t)
		u := newCLIUser(t, server)
		u.env = []string{"CUBBY_URL=", "CUBBY_API_KEY="}
		u.exits(5, "", "run", "-c", "exit 5")
		u.prints("embedded", "run", "echo", "embedded")
		u.exits(1, "no server is running", "sandbox", "list")
	})
}
