package cli

import (
	"strings"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

func TestCLISandboxes(t *testing.T) {
	server := harness.Start(t, harness.Options{})
	run := users.CLICases(t, server)

	run("create takes every setting", func(t *testing.T, u *users.CLI) {
		u.Env = []string{"PASSED_ON=from here"}
		id := u.Create("--cpus", "1", "--memory", "256M", "--disk", "1G", "--auto-pause", "--auto-resume",
			"-e", "LIST=a,b=c", "-e", "PASSED_ON", "-m", "a b=c&d+%", "-m", "title=\x1b]0;x\a")
		var info rest.SandboxDetail
		u.JSON(&info, "sandbox", "info", id)
		if info.CPUCount != 1 || info.MemoryMB != 256 || info.DiskSizeMB != 1024 || info.EnvdAccessToken != "" ||
			info.Lifecycle != (rest.Lifecycle{OnTimeout: "pause", AutoResume: true}) || time.Until(info.EndAt) < 30*time.Minute {
			t.Errorf("got %+v", info)
		}
		u.Prints("a,b=c from here", "sandbox", "exec", id, "-c", "echo $LIST $PASSED_ON")
		other := u.Create()
		u.Prints(id, "sandbox", "list", "-q", "-m", "a b=c&d+%")
		u.Prints(other+"\n"+id, "sandbox", "list", "-q", "--state", "running", "-t", "base")
		u.Mentions(`title=\x1b]0;x\a`, "sandbox", "list")
		u.Mentions(`title=\x1b]0;x\a`, "sandbox", "info", id)
		u.Mentions(id+"\t", "__complete", "sandbox", "exec", id[:3])
	})

	run("timeout, logs and kill", func(t *testing.T, u *users.CLI) {
		id := u.Create()
		var info rest.SandboxDetail
		u.JSON(&info, "sandbox", "timeout", id, "7200000")
		if time.Until(info.EndAt) < 90*time.Minute {
			t.Errorf("it ends at %v", info.EndAt)
		}
		follower := u.Start("sandbox", "logs", "-f", id)
		follower.Out.Await(t, "info")
		if result := u.Exits(1, "nosuch", "sandbox", "kill", "nosuch", id); result.Stdout != id+"\n" {
			t.Errorf("kill did not carry on: %s", result)
		}
		follower.Exits(0)
		if all := u.OK("sandbox", "logs", id); !strings.HasPrefix(all+"\n", follower.Out.String()) {
			t.Errorf("followed:\n%s\nafterwards:\n%s", &follower.Out, all)
		}
		u.Exits(1, `"code": 404`, "sandbox", "info", id, "--json")
		u.Prints("[]", "sandbox", "list", "--json")
	})

	run("pause and resume", func(t *testing.T, u *users.CLI) {
		id := u.Create()
		pid := u.Inside(id, "echo kept > note; sleep 1000 &> /dev/null & echo $!")
		u.Prints(id, "sandbox", "pause", id)
		u.Mentions("paused", "sandbox", "info", id)
		u.Prints(id, "sandbox", "list", "-q", "--state", "paused")
		u.Prints(id, "sandbox", "resume", id)
		u.OK("sandbox", "pause", id)
		u.Exits(0, "resumed", "sandbox", "exec", id, "--", "test", "-e", "/proc/"+pid)
		for _, flags := range [][2]string{{"--files-only", "--files-only=false"}, {"--files-only=false", "--files-only"}} {
			u.Inside(id, "sleep 1000 &> /dev/null &")
			u.OK("sandbox", "pause", id, flags[0])
			u.OK("sandbox", "resume", id, flags[1])
			u.Prints("kept", "sandbox", "exec", id, "-c", "cat note; ! grep -x sleep /proc/*/comm")
		}
	})

	run("snapshot, diff, rollback and fork", func(t *testing.T, u *users.CLI) {
		id := u.Create()
		u.Inside(id, "echo one > /workspace/f")
		snapshot := u.OK("snapshot", "create", id, "--name", "before")
		u.Mentions(snapshot, "snapshot", "list", "--sandbox", id)
		u.Inside(id, "echo two > /workspace/f")
		u.Prints("added  file  /workspace/f", "sandbox", "diff", id, "/workspace")
		u.Prints("changed  file  /workspace/f", "sandbox", "diff", id, "/workspace", "--since", "before")
		u.Mentions("\n-one\n+two", "sandbox", "diff", id, "--since", snapshot, "--patch")
		forks := strings.Fields(u.OK("sandbox", "fork", id, "-n", "2"))
		if len(forks) != 2 || u.Inside(forks[1], "cat /workspace/f") != "two" {
			t.Errorf("got the forks %v", forks)
		}
		u.OK(append([]string{"sandbox", "kill"}, forks...)...)
		u.OK("sandbox", "rollback", id, "before")
		u.Prints("one", "sandbox", "exec", id, "cat", "/workspace/f")
		u.Prints("one", "run", "-t", snapshot, "cat", "f")
		u.OK("snapshot", "delete", snapshot)
		u.Prints("[]", "snapshot", "list", "--json")
	})

	run("templates and pools", func(t *testing.T, u *users.CLI) {
		u.Prints("base", "template", "prepare", "base")
		u.Exits(1, "nosuch", "template", "prepare", "nosuch")
		u.Exits(1, "nosuch", "sandbox", "create", "nosuch")
		u.Mentions("\nbase ", "pool", "list")
	})

	run("env", func(t *testing.T, u *users.CLI) {
		const key = `it's "$(odd)"`
		u.Env = []string{"CUBBY_URL=", "CUBBY_API_KEY=" + key}
		got := u.Here(`exports=$("$CUBBY" env); env -i bash -c "$exports"'; echo "$CUBBY_URL $E2B_API_KEY $E2B_DOMAIN"'`)
		if want := server.URL + " " + key + " " + strings.Replace(server.URL, "http://127.0.0.1", "localhost", 1); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		u.Exits(1, "Check CUBBY_API_KEY", "sandbox", "list")
	})

	run("mistakes", func(t *testing.T, u *users.CLI) {
		u.Exits(1, "did you mean `cubby sandbox create`", "sandbox", "craete")
		u.Exits(1, "is not a duration", "sandbox", "create", "--timeout", "soon")
		u.Exits(1, "KEY=VALUE", "sandbox", "create", "-m", "label")
		u.Exits(1, "is empty", "sandbox", "kill", "")
		u.Exits(125, "the command is missing", "sandbox", "exec", "id")
		u.Exits(125, "unknown flag", "run", "--nosuch", "true")
		u.Exits(125, "needs a terminal", "sandbox", "shell", "id")
		u.Env = []string{"CUBBY_URL="}
		u.Exits(1, "cubby serve", "sandbox", "list", "--data-dir", u.Dir)
	})
}
