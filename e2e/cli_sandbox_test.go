package e2e

import (
	"strings"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
)

func TestCLISandboxes(t *testing.T) {
	server := harness.Start(t, harness.Options{})
	run := cliCases(t, server)

	run("create takes every setting", func(t *testing.T, u *cliUser) {
		u.env = []string{"PASSED_ON=from here"}
		id := u.create("--cpus", "1", "--memory", "256M", "--disk", "1G", "--auto-pause", "--auto-resume",
			"-e", "LIST=a,b=c", "-e", "PASSED_ON", "-m", "a b=c&d+%", "-m", "title=\x1b]0;x\a")
		var info rest.SandboxDetail
		u.json(&info, "sandbox", "info", id)
		if info.CPUCount != 1 || info.MemoryMB != 256 || info.DiskSizeMB != 1024 || info.EnvdAccessToken != "" ||
			info.Lifecycle != (rest.Lifecycle{OnTimeout: "pause", AutoResume: true}) || time.Until(info.EndAt) < 30*time.Minute {
			t.Errorf("got %+v", info)
		}
		u.prints("a,b=c from here", "sandbox", "exec", id, "-c", "echo $LIST $PASSED_ON")
		other := u.create()
		u.prints(id, "sandbox", "list", "-q", "-m", "a b=c&d+%")
		u.prints(other+"\n"+id, "sandbox", "list", "-q", "--state", "running", "-t", "base")
		u.mentions(`title=\x1b]0;x\a`, "sandbox", "list")
		u.mentions(`title=\x1b]0;x\a`, "sandbox", "info", id)
		u.mentions(id+"\t", "__complete", "sandbox", "exec", id[:3])
	})

	run("timeout, logs and kill", func(t *testing.T, u *cliUser) {
		id := u.create()
		var info rest.SandboxDetail
		if u.json(&info, "sandbox", "timeout", id, "7200000"); time.Until(info.EndAt) < 90*time.Minute {
			t.Errorf("it ends at %v", info.EndAt)
		}
		follower := u.start("sandbox", "logs", "-f", id)
		follower.stdout.await(t, "info")
		if result := u.exits(1, "nosuch", "sandbox", "kill", "nosuch", id); result.Stdout != id+"\n" {
			t.Errorf("kill did not carry on: %s", result)
		}
		follower.exits(0)
		if all := u.ok("sandbox", "logs", id); !strings.HasPrefix(all+"\n", follower.stdout.String()) {
			t.Errorf("followed:\n%s\nafterwards:\n%s", &follower.stdout, all)
		}
		u.exits(1, `"code": 404`, "sandbox", "info", id, "--json")
		u.prints("[]", "sandbox", "list", "--json")
	})

	run("pause and resume", func(t *testing.T, u *cliUser) {
		id := u.create()
		pid := u.inside(id, "echo kept > note; sleep 1000 &> /dev/null & echo $!")
		u.prints(id, "sandbox", "pause", id)
		u.mentions("paused", "sandbox", "info", id)
		u.prints(id, "sandbox", "list", "-q", "--state", "paused")
		u.prints(id, "sandbox", "resume", id)
		u.ok("sandbox", "pause", id)
		u.exits(0, "resumed", "sandbox", "exec", id, "--", "test", "-e", "/proc/"+pid)
		for _, flags := range [][2]string{{"--files-only", "--files-only=false"}, {"--files-only=false", "--files-only"}} {
			u.inside(id, "sleep 1000 &> /dev/null &")
			u.ok("sandbox", "pause", id, flags[0])
			u.ok("sandbox", "resume", id, flags[1])
			u.prints("kept", "sandbox", "exec", id, "-c", "cat note; ! grep -x sleep /proc/*/comm")
		}
	})

	run("snapshot, diff, rollback and fork", func(t *testing.T, u *cliUser) {
		id := u.create()
		u.inside(id, "echo one > /workspace/f")
		snapshot := u.ok("snapshot", "create", id, "--name", "before")
		u.mentions(snapshot, "snapshot", "list", "--sandbox", id)
		u.inside(id, "echo two > /workspace/f")
		u.prints("added  file  /workspace/f", "sandbox", "diff", id, "/workspace")
		u.prints("changed  file  /workspace/f", "sandbox", "diff", id, "/workspace", "--since", "before")
		u.mentions("\n-one\n+two", "sandbox", "diff", id, "--since", snapshot, "--patch")
		forks := strings.Fields(u.ok("sandbox", "fork", id, "-n", "2"))
		if len(forks) != 2 || u.inside(forks[1], "cat /workspace/f") != "two" {
			t.Errorf("got the forks %v", forks)
		}
		u.ok(append([]string{"sandbox", "kill"}, forks...)...)
		u.ok("sandbox", "rollback", id, "before")
		u.prints("one", "sandbox", "exec", id, "cat", "/workspace/f")
		u.prints("one", "run", "-t", snapshot, "cat", "f")
		u.ok("snapshot", "delete", snapshot)
		u.prints("[]", "snapshot", "list", "--json")
	})

	run("templates and pools", func(t *testing.T, u *cliUser) {
		u.prints("base", "template", "prepare", "base")
		u.exits(1, "nosuch", "template", "prepare", "nosuch")
		u.exits(1, "nosuch", "sandbox", "create", "nosuch")
		u.mentions("\nbase ", "pool", "list")
	})

	run("env", func(t *testing.T, u *cliUser) {
		const key = `it's "$(odd)"`
		u.env = []string{"CUBBY_URL=", "CUBBY_API_KEY=" + key}
		got := u.here(`exports=$("$CUBBY" env); env -i bash -c "$exports"'; echo "$CUBBY_URL $E2B_API_KEY $E2B_DOMAIN"'`)
		if want := server.URL + " " + key + " " + strings.Replace(server.URL, "http://127.0.0.1", "localhost", 1); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		u.exits(1, "Check CUBBY_API_KEY", "sandbox", "list")
	})

	run("mistakes", func(t *testing.T, u *cliUser) {
		u.exits(1, "did you mean `cubby sandbox create`", "sandbox", "craete")
		u.exits(1, "is not a duration", "sandbox", "create", "--timeout", "soon")
		u.exits(1, "KEY=VALUE", "sandbox", "create", "-m", "label")
		u.exits(1, "is empty", "sandbox", "kill", "")
		u.exits(125, "the command is missing", "sandbox", "exec", "id")
		u.exits(125, "unknown flag", "run", "--nosuch", "true")
		u.exits(125, "needs a terminal", "sandbox", "shell", "id")
		u.env = []string{"CUBBY_URL="}
		u.exits(1, "cubby serve", "sandbox", "list", "--data-dir", u.dir)
	})
}
