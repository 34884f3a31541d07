package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
)

func TestCLIExec(t *testing.T) {
	server := harness.Start(t, harness.Options{})
	id := newCLIUser(t, server).create()
	run := cliCases(t, server)

	run("arguments stay text", func(t *testing.T, u *cliUser) {
		u.prints("[$HOME][a b][][*][; id][--json][много]", "sandbox", "exec", id, "printf", "[%s]", "$HOME", "a b", "", "*", "; id", "--json", "много")
		u.prints("root /tmp 1", "sandbox", "exec", "-u", "root", id, "-w", "/tmp", "-e", "A=1", "--", "sh", "-c", "echo $USER $PWD $A")
		u.exits(127, "write: -c 'echo hi'", "sandbox", "exec", id, "echo hi")
		u.exits(125, "not UTF-8", "sandbox", "exec", id, "echo", "\xff")
	})

	run("exit codes", func(t *testing.T, u *cliUser) {
		if result := u.exits(3, "", "sandbox", "exec", id, "-c", "echo out; echo err >&2; exit 3"); result.Stdout != "out\n" || result.Stderr != "err\n" {
			t.Errorf("got %s", result)
		}
		u.exits(143, "terminated", "sandbox", "exec", id, "-c", "kill $$")
		u.exits(137, "the command ended", "sandbox", "exec", id, "--timeout", "200", "sleep", "1000")
		u.exits(125, "nosuch", "sandbox", "exec", "nosuch", "true")
		u.exits(125, "/nosuch", "sandbox", "exec", id, "-w", "/nosuch", "true")
		if result := u.exits(2, "", "sandbox", "exec", id, "--json", "-c", "echo hi; exit 2"); !strings.Contains(result.Stdout, `"stdout": "hi\n"`) {
			t.Errorf("got %s", result)
		}
	})

	run("pipes that close early", func(t *testing.T, u *cliUser) {
		if got := u.here(`yes | "$CUBBY" sandbox exec ` + id + ` head -1 || echo ${PIPESTATUS[1]}`); got != "y\n0" {
			t.Errorf("got %q", got)
		}
		if got := u.here(`"$CUBBY" sandbox exec ` + id + ` yes | head -1 || echo ${PIPESTATUS[0]}`); got != "y\n141" {
			t.Errorf("got %q", got)
		}
		u.here(`"$CUBBY" sandbox exec ` + id + ` cat 0> /dev/null`) // As nohup leaves it.
		u.inside(id, "! grep -sx yes /proc/*/comm")
	})

	run("Ctrl-C goes to the command, and a second kills it", func(t *testing.T, u *cliUser) {
		p := u.start("sandbox", "exec", id, "-c", "echo ready; exec sleep 1000")
		p.stdout.await(t, "ready")
		u.must(p.Process.Signal(os.Interrupt))
		p.exits(130)

		p = u.start("sandbox", "exec", id, "-c", "trap 'echo caught' INT; echo $$ > pid; echo ready; while :; do sleep 0.1; done")
		p.stdout.await(t, "ready")
		u.must(p.Process.Signal(os.Interrupt))
		p.stdout.await(t, "caught")
		u.must(p.Process.Signal(os.Interrupt))
		p.exits(130)
		u.inside(id, "! kill -0 $(cat pid)")
	})

	run("cut connections lose and repeat nothing", func(t *testing.T, u *cliUser) {
		cuts := u.throughFlakyLink(1_300_001)
		input := make([]byte, 24<<20)
		_, _ = rand.Read(input)
		p := u.start("sandbox", "exec", id, "-c", "echo once >> starts; cat; cat starts; exit 7")
		_, err := p.stdin.Write(input)
		u.must(err)
		p.stdin.Close()
		p.exits(7)
		if got := p.stdout.String(); got != string(input)+"once\n" || cuts() < 20 {
			t.Errorf("%d bytes went in, %d came out, over %d cuts", len(input), len(got), cuts())
		}
	})

	run("a crash, a restart and a pause lose and repeat nothing", func(t *testing.T, u *cliUser) {
		p := u.start("sandbox", "exec", id, "-c", "cat; exit 9")
		var sent strings.Builder
		for round, outage := range []struct{ begin, end func() }{
			{func() { server.Kill9(t) }, func() { server.Restart(t) }},
			{func() { server.Stop(t) }, func() { server.Restart(t) }},
			{func() { u.ok("sandbox", "pause", id) }, func() { u.ok("sandbox", "resume", id, "--timeout", "1h") }},
		} {
			send := func(when string) { fmt.Fprintln(io.MultiWriter(p.stdin, &sent), when, round) }
			send("before")
			p.stdout.await(t, sent.String())
			outage.begin()
			send("during")
			outage.end()
		}
		p.stdin.Close()
		if p.exits(9); p.stdout.String() != sent.String() || !strings.Contains(p.stderr.String(), "connected again") {
			t.Errorf("got %q and %q", &p.stdout, &p.stderr)
		}
	})

	run("the sandbox ends", func(t *testing.T, u *cliUser) {
		doomed := u.create()
		p := u.start("sandbox", "exec", doomed, "-c", "echo ready; sleep 1000")
		p.stdout.await(t, "ready")
		u.ok("sandbox", "kill", doomed)
		_ = p.Wait()
		// The agent may still report that the command was killed.
		if code := p.ProcessState.ExitCode(); code != 137 && (code != 125 || !strings.Contains(p.stderr.String(), "the sandbox has ended")) {
			t.Errorf("got %d: %s", code, &p.stderr)
		}
	})

	run("shell is a terminal", func(t *testing.T, u *cliUser) {
		own := u.create()
		keyboard, tty, err := pty.Open()
		u.must(err)
		defer keyboard.Close()
		defer tty.Close()
		u.must(pty.Setsize(keyboard, &pty.Winsize{Rows: 30, Cols: 100}))
		cooked, err := term.GetState(int(tty.Fd()))
		u.must(err)
		p := &cliProcess{Cmd: u.command("sandbox", "shell", own), t: t}
		p.Stdin, p.Stdout, p.Stderr, p.SysProcAttr = tty, tty, tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
		u.must(p.Start())
		go func() { _, _ = io.Copy(&p.stdout, keyboard) }()
		enter := func(keys, want string) {
			t.Helper()
			fmt.Fprint(keyboard, keys)
			p.stdout.await(t, want)
		}
		enter("", "$ ")
		enter("stty size\r", "30 100")
		u.must(pty.Setsize(keyboard, &pty.Winsize{Rows: 40, Cols: 120}))
		enter("until stty size | grep -q 40; do sleep 0.1; done; stty size\r", "40 120")
		enter("kept=42 PS1='code$? '; sh -c 'echo $((1+1))asleep; exec sleep 1000'\r", "2asleep")
		enter("\x03", "code130")

		u.ok("sandbox", "timeout", own, "1m")
		harness.Eventually(t, func() error {
			var info rest.SandboxDetail
			if u.json(&info, "sandbox", "info", own); time.Until(info.EndAt) < 2*time.Minute {
				return fmt.Errorf("it still ends at %v", info.EndAt)
			}
			return nil
		})

		server.Kill9(t)
		p.stdout.await(t, "trying again")
		server.Restart(t)
		p.stdout.await(t, "connected again")
		fmt.Fprint(keyboard, "exit $kept\r")
		p.exits(42)
		if now, _ := term.GetState(int(tty.Fd())); *now != *cooked {
			t.Error("the terminal was left in raw mode")
		}
	})
}
