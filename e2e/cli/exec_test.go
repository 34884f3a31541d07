package cli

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
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

func TestCLIExec(t *testing.T) {
	server := harness.Start(t, harness.Options{})
	id := users.NewCLI(t, server).Create()
	run := users.CLICases(t, server)

	run("arguments stay text", func(t *testing.T, u *users.CLI) {
		u.Prints("[$HOME][a b][][*][; id][--json][много]", "sandbox", "exec", id, "printf", "[%s]", "$HOME", "a b",
			"", "*", "; id", "--json", "много")
		u.Prints("root /tmp 1", "sandbox", "exec", "-u", "root", id, "-w", "/tmp", "-e", "A=1", "--", "sh", "-c",
			"echo $USER $PWD $A")
		u.Exits(127, "write: -c 'echo hi'", "sandbox", "exec", id, "echo hi")
		u.Exits(125, "not UTF-8", "sandbox", "exec", id, "echo", "\xff")
	})

	run("exit codes", func(t *testing.T, u *users.CLI) {
		if result := u.Exits(3, "", "sandbox", "exec", id, "-c",
			"echo out; echo err >&2; exit 3"); result.Stdout != "out\n" || result.Stderr != "err\n" {
			t.Errorf("got %s", result)
		}
		u.Exits(143, "terminated", "sandbox", "exec", id, "-c", "kill $$")
		u.Exits(137, "the command ended", "sandbox", "exec", id, "--timeout", "200", "sleep", "1000")
		u.Exits(125, "nosuch", "sandbox", "exec", "nosuch", "true")
		u.Exits(125, "/nosuch", "sandbox", "exec", id, "-w", "/nosuch", "true")
		if result := u.Exits(2, "", "sandbox", "exec", id, "--json", "-c",
			"echo hi; exit 2"); !strings.Contains(result.Stdout, `"stdout": "hi\n"`) {
			t.Errorf("got %s", result)
		}
	})

	run("pipes that close early", func(t *testing.T, u *users.CLI) {
		if got := u.Here(`yes | "$CUBBY" sandbox exec ` + id + ` head -1 || echo ${PIPESTATUS[1]}`); got != "y\n0" {
			t.Errorf("got %q", got)
		}
		if got := u.Here(`"$CUBBY" sandbox exec ` + id + ` yes | head -1 || echo ${PIPESTATUS[0]}`); got != "y\n141" {
			t.Errorf("got %q", got)
		}
		u.Here(`"$CUBBY" sandbox exec ` + id + ` cat 0> /dev/null`) // As nohup leaves it.
		u.Inside(id, "! grep -sx yes /proc/*/comm")
	})

	run("Ctrl-C goes to the command, and a second kills it", func(t *testing.T, u *users.CLI) {
		p := u.Start("sandbox", "exec", id, "-c", "echo ready; exec sleep 1000")
		p.Out.Await(t, "ready")
		u.Must(p.Process.Signal(os.Interrupt))
		p.Exits(130)

		p = u.Start("sandbox", "exec", id, "-c", "trap 'echo caught' INT; echo $$ > pid; echo ready; while :; do sleep 0.1; done")
		p.Out.Await(t, "ready")
		u.Must(p.Process.Signal(os.Interrupt))
		p.Out.Await(t, "caught")
		u.Must(p.Process.Signal(os.Interrupt))
		p.Exits(130)
		u.Inside(id, "! kill -0 $(cat pid)")
	})

	run("cut connections lose and repeat nothing", func(t *testing.T, u *users.CLI) {
		cuts := u.ThroughFlakyLink(1_300_001)
		input := make([]byte, 24<<20)
		_, _ = rand.Read(input)
		p := u.Start("sandbox", "exec", id, "-c", "echo once >> starts; cat; cat starts; exit 7")
		_, err := p.In.Write(input)
		u.Must(err)
		p.In.Close()
		p.Exits(7)
		if got := p.Out.String(); got != string(input)+"once\n" || cuts() < 20 {
			t.Errorf("%d bytes went in, %d came out, over %d cuts", len(input), len(got), cuts())
		}
	})

	run("a crash, a restart and a pause lose and repeat nothing", func(t *testing.T, u *users.CLI) {
		p := u.Start("sandbox", "exec", id, "-c", "cat; exit 9")
		var sent strings.Builder
		for round, outage := range []struct{ begin, end func() }{
			{func() { server.Kill9(t) }, func() { server.Restart(t) }},
			{func() { server.Stop(t) }, func() { server.Restart(t) }},
			{func() { u.OK("sandbox", "pause", id) }, func() { u.OK("sandbox", "resume", id, "--timeout", "1h") }},
		} {
			send := func(when string) { fmt.Fprintln(io.MultiWriter(p.In, &sent), when, round) }
			send("before")
			p.Out.Await(t, sent.String())
			outage.begin()
			send("during")
			outage.end()
		}
		p.In.Close()
		p.Exits(9)
		if p.Out.String() != sent.String() || !strings.Contains(p.ErrOut.String(), "connected again") {
			t.Errorf("got %q and %q", &p.Out, &p.ErrOut)
		}
	})

	run("the sandbox ends", func(t *testing.T, u *users.CLI) {
		doomed := u.Create()
		p := u.Start("sandbox", "exec", doomed, "-c", "echo ready; sleep 1000")
		p.Out.Await(t, "ready")
		u.OK("sandbox", "kill", doomed)
		_ = p.Wait()
		// The agent may still report that the command was killed.
		if code := p.ProcessState.ExitCode(); code != 137 &&
			(code != 125 || !strings.Contains(p.ErrOut.String(), "the sandbox has ended")) {
			t.Errorf("got %d: %s", code, &p.ErrOut)
		}
	})

	run("shell is a terminal", func(t *testing.T, u *users.CLI) {
		own := u.Create()
		keyboard, tty, err := pty.Open()
		u.Must(err)
		defer keyboard.Close()
		defer tty.Close()
		u.Must(pty.Setsize(keyboard, &pty.Winsize{Rows: 30, Cols: 100}))
		cooked, err := term.GetState(int(tty.Fd()))
		u.Must(err)
		p := &users.Process{Cmd: u.Command("sandbox", "shell", own), T: t}
		p.Stdin, p.Stdout, p.Stderr, p.SysProcAttr = tty, tty, tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
		u.Must(p.Start())
		go func() { _, _ = io.Copy(&p.Out, keyboard) }()
		enter := func(keys, want string) {
			t.Helper()
			fmt.Fprint(keyboard, keys)
			p.Out.Await(t, want)
		}
		enter("", "$ ")
		enter("stty size\r", "30 100")
		u.Must(pty.Setsize(keyboard, &pty.Winsize{Rows: 40, Cols: 120}))
		enter("until stty size | grep -q 40; do sleep 0.1; done; stty size\r", "40 120")
		enter("kept=42 PS1='code$? '; sh -c 'echo $((1+1))asleep; exec sleep 1000'\r", "2asleep")
		enter("\x03", "code130")

		u.OK("sandbox", "timeout", own, "1m")
		harness.Eventually(t, func() error {
			var info rest.SandboxDetail
			u.JSON(&info, "sandbox", "info", own)
			if time.Until(info.EndAt) < 2*time.Minute {
				return fmt.Errorf("it still ends at %v", info.EndAt)
			}
			return nil
		})

		server.Kill9(t)
		p.Out.Await(t, "trying again")
		server.Restart(t)
		p.Out.Await(t, "connected again")
		fmt.Fprint(keyboard, "exit $kept\r")
		p.Exits(42)
		if now, _ := term.GetState(int(tty.Fd())); *now != *cooked {
			t.Error("the terminal was left in raw mode")
		}
	})
}
