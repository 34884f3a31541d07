package cli

import (
	"fmt"
	"os"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

func TestCLIRun(t *testing.T) {
	server := harness.Start(t, harness.Options{})
	run := func(name string, test func(*testing.T, *users.CLI)) {
		users.CLICases(t, server)(name, test)
		if left := server.List(t); len(left) > 0 {
			t.Fatalf("%s left the sandboxes %v", name, left)
		}
	}

	run("inputs and results", func(t *testing.T, u *users.CLI) {
		u.Here("mkdir data; printf a > data/in; printf b > far; printf old > out")
		u.Prints("/workspace", "run", "--put", "data/in", "--put", u.Dir+"/far", "--get", "out", "--get", "dist/",
			"--get", "/tmp/log",
			"-c", "pwd; cat data/in far > out; mkdir dist; printf c > dist/file; printf d > /tmp/log")
		u.Holds("out", "ab")
		u.Holds("dist/file", "c")
		u.Holds("log", "d")
		var result struct {
			Stdout  string
			Fetched []struct{ To string }
		}
		u.JSON(&result, "run", "--put", "out", "--get", "out", "-c", "printf e | tee -a out")
		if result.Stdout != "e" || len(result.Fetched) != 1 {
			t.Errorf("got %+v", result)
		}
		u.Holds("out", "abe")
	})

	run("an earlier result neither passes for new nor is lost", func(t *testing.T, u *users.CLI) {
		u.Here("printf first > out")
		u.Exits(3, "moved it to out.previous", "run", "--get", "out", "-c", "echo new > out; exit 3")
		u.Here("test ! -e out; printf second > out")
		u.Exits(125, "did not produce /workspace/missing", "run", "--get", "out", "--get", "missing", "touch", "out")
		u.Here("test ! -e out; printf third > out")
		u.Exits(125, "--put nosuch", "run", "--put", "nosuch", "--get", "out", "true")
		u.Holds("out.previous", "first")
		u.Holds("out.previous.2", "second")
		u.Holds("out.previous.3", "third")
	})

	run("an input stays", func(t *testing.T, u *users.CLI) {
		u.Here("printf source > out")
		u.Exits(1, "input too", "run", "--put", "./out", "--get", "out", "-c", "echo > out; false")
		u.Exits(125, "did not produce", "run", "--put", ".", "--get", "out", "true")
		u.Holds("out", "source")
		u.OK("run", "--put", ".", "--get", "out", "-c", "printf edited > out")
		u.Holds("out", "edited")
		u.Exits(125, "would both become", "run", "--put", "out", "--put", u.Dir+"/sub/out", "true")
	})

	run("it lives until Ctrl-C", func(t *testing.T, u *users.CLI) {
		p := u.Start("run", "-c", "trap 'echo caught' INT; echo ready; while :; do sleep 0.1; done")
		p.Out.Await(t, "ready")
		id := server.List(t)[0]
		u.OK("sandbox", "timeout", id, "1m")
		harness.Eventually(t, func() error {
			var info rest.SandboxDetail
			u.JSON(&info, "sandbox", "info", id)
			if time.Until(info.EndAt) < 2*time.Minute {
				return fmt.Errorf("it still ends at %v", info.EndAt)
			}
			return nil
		})
		u.Must(p.Process.Signal(os.Interrupt))
		p.Out.Await(t, "caught")
		u.Must(p.Process.Signal(os.Interrupt))
		p.Exits(130)
	})

	t.Run("with no server", func(t *testing.T) {
		server.Stop(t)
		u := users.NewCLI(t, server)
		u.Env = []string{"CUBBY_URL=", "CUBBY_API_KEY="}
		u.Exits(5, "", "run", "-c", "exit 5")
		u.Prints("embedded", "run", "echo", "embedded")
		u.Exits(1, "no server is running", "sandbox", "list")
	})
}
