package sdk

import (
	"encoding/json"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"

	"cubby/e2e/harness"
)

func TestE2BCommandLine(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{})
	program := harness.NodeModules(t) + "/.bin/e2b"
	command := func(args ...string) *exec.Cmd {
		return server.Command(program, append([]string{"sandbox"}, args...)...)
	}
	// expect requires a command to succeed and to print a match of pattern.
	expect := func(pattern string, cmd *exec.Cmd) string {
		t.Helper()
		result := harness.Run(t, cmd)
		if result.ExitCode != 0 || !regexp.MustCompile(pattern).MatchString(result.Stdout) {
			t.Fatalf("%s: want output like %s, got %s", cmd, pattern, result)
		}
		return result.Stdout
	}

	created := expect(`\w+`, command("create", "--detach", "base"))
	ids := server.List(t)
	if len(ids) != 1 || !strings.Contains(created, ids[0]) {
		t.Fatalf("create printed %q, and the server has %q", created, ids)
	}
	id := ids[0]
	expect(id, command("list"))
	var info struct{ SandboxID, State string }
	if err := json.Unmarshal([]byte(expect(id, command("info", "--format", "json", id))), &info); err != nil ||
		info.State != "running" {
		t.Errorf("info gave %+v, %v", info, err)
	}

	expect(`^root /tmp b\n$`, command("exec", "--user", "root", "--cwd", "/tmp", "--env", "A=b", id, "echo $(whoami) $PWD $A"))
	piped := command("exec", id, "tee", "kept")
	piped.Stdin = strings.NewReader("piped\n")
	expect(`^piped\n$`, piped)
	if result := harness.Run(t, command("exec", id, "exit 7")); result.ExitCode != 7 {
		t.Errorf("exec of exit 7: %s", result)
	}

	attach := command("connect", id)
	terminal, err := pty.StartWithSize(attach, &pty.Winsize{Rows: 30, Cols: 100})
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	if _, err := terminal.WriteString("stty size; exit\n"); err != nil {
		t.Fatal(err)
	}
	screen, _ := io.ReadAll(terminal) // a terminal ends with EIO
	if err := attach.Wait(); err != nil || !strings.Contains(string(screen), "30 100") {
		t.Errorf("connect: %v; it showed %q", err, screen)
	}

	expect(`"event":\s*"created"`, command("logs", "--format", "json", id))
	expect(`"memTotal":\s*1073741824`, command("metrics", "--format", "json", id))

	expect(id, command("pause", id))
	expect(id, command("list", "--state", "paused"))
	expect(id, command("resume", id))
	expect(`^piped\n$`, command("exec", id, "cat", "kept"))

	expect(id, command("kill", id))
	if ids := server.List(t); len(ids) != 0 {
		t.Errorf("after kill the server has %q", ids)
	}
}
