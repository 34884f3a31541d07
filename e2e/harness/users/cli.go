package users

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"cubby/e2e/harness"
)

// CLI runs cubby in a folder of its own.
type CLI struct {
	T      *testing.T
	Server *harness.Server
	Binary string
	Dir    string
	Env    []string // On top of the harness's.
}

func NewCLI(t *testing.T, server *harness.Server) *CLI {
	return &CLI{T: t, Server: server, Binary: harness.Binary(t), Dir: t.TempDir()}
}

func (u *CLI) Command(args ...string) *exec.Cmd {
	cmd := u.Server.Command(u.Binary, args...)
	cmd.Dir, cmd.Env = u.Dir, append(cmd.Env, u.Env...)
	return cmd
}

// Exits requires an exit code, and a text on standard error.
func (u *CLI) Exits(code int, stderr string, args ...string) harness.Result {
	u.T.Helper()
	result := harness.Run(u.T, u.Command(args...))
	if result.ExitCode != code || !strings.Contains(result.Stderr, stderr) {
		u.T.Fatalf("cubby %q: want exit code %d and %q, got %s", args, code, stderr, result)
	}
	return result
}

// OK requires success, and returns the output without its last line break.
func (u *CLI) OK(args ...string) string {
	u.T.Helper()
	return strings.TrimSuffix(u.Exits(0, "", args...).Stdout, "\n")
}

// Prints requires success, and exactly this output.
func (u *CLI) Prints(want string, args ...string) {
	u.T.Helper()
	if got := u.OK(args...); got != want {
		u.T.Fatalf("cubby %q printed %q, want %q", args, got, want)
	}
}

// Mentions requires success, and a text in the output.
func (u *CLI) Mentions(want string, args ...string) {
	u.T.Helper()
	if got := u.OK(args...); !strings.Contains(got, want) {
		u.T.Fatalf("cubby %q printed %q, want %q in it", args, got, want)
	}
}

// JSON runs a command with --json, and decodes its output.
func (u *CLI) JSON(out any, args ...string) {
	u.T.Helper()
	u.Must(json.Unmarshal([]byte(u.OK(append([]string{"--json"}, args...)...)), out))
}

// Create makes a sandbox that is killed when the test ends, and returns its id.
func (u *CLI) Create(flags ...string) string {
	u.T.Helper()
	id := u.OK(append([]string{"sandbox", "create", "--timeout", "1h"}, flags...)...)
	u.T.Cleanup(func() { _, _ = u.Server.Try("DELETE", "/sandboxes/"+id, nil) })
	return id
}

// Inside runs shell text in a sandbox.
func (u *CLI) Inside(id, script string) string {
	u.T.Helper()
	return u.OK("sandbox", "exec", id, "-c", script)
}

// Here runs shell text in the user's folder.
func (u *CLI) Here(script string) string {
	u.T.Helper()
	cmd := u.Server.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = u.Dir, append(append(cmd.Env, u.Env...), "CUBBY="+u.Binary)
	result := harness.Run(u.T, cmd)
	if result.ExitCode != 0 {
		u.T.Fatalf("%s: %s", script, result)
	}
	return strings.TrimSuffix(result.Stdout, "\n")
}

// Holds requires a local file's content.
func (u *CLI) Holds(name, want string) {
	u.T.Helper()
	if got, err := os.ReadFile(filepath.Join(u.Dir, name)); err != nil || string(got) != want {
		u.T.Fatalf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func (u *CLI) Must(err error) {
	u.T.Helper()
	if err != nil {
		u.T.Fatal(err)
	}
}

// Process is a cubby that still runs.
type Process struct {
	*exec.Cmd
	T           *testing.T
	In          io.WriteCloser
	Out, ErrOut Screen
}

func (u *CLI) Start(args ...string) *Process {
	p := &Process{Cmd: u.Command(args...), T: u.T}
	p.Stdout, p.Stderr = &p.Out, &p.ErrOut
	var err error
	p.In, err = p.StdinPipe()
	u.Must(err)
	u.Must(p.Start())
	return p
}

func (p *Process) Exits(code int) {
	p.T.Helper()
	_ = p.Wait()
	if p.ProcessState.ExitCode() != code {
		p.T.Fatalf("want exit code %d, got %v\nstdout: %.500s\nstderr: %s", code, p.ProcessState, &p.Out, &p.ErrOut)
	}
}

// Screen gathers output while a test looks at it.
type Screen struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *Screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *Screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *Screen) Await(t *testing.T, want string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if text := s.String(); !strings.Contains(text, want) {
			return fmt.Errorf("no %q in %q", want, text[max(0, len(text)-2000):])
		}
		return nil
	})
}

// ThroughFlakyLink sends the user's calls through a proxy that cuts each
// connection once it has carried budget bytes either way. It returns the number of cuts so far.
func (u *CLI) ThroughFlakyLink(budget int64) (cuts func() int) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	u.Must(err)
	u.T.Cleanup(func() { listener.Close() })
	u.Env = append(u.Env, "CUBBY_URL=http://"+listener.Addr().String())
	var marks Screen
	carry := func(to, from net.Conn) {
		if n, _ := io.CopyN(to, from, budget); n == budget {
			fmt.Fprint(&marks, "x")
		}
		to.Close()
		from.Close()
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", strings.TrimPrefix(u.Server.URL, "http://"))
			if err != nil {
				near.Close()
				continue
			}
			go carry(near, far)
			go carry(far, near)
		}
	}()
	return func() int { return len(marks.String()) }
}

// CLICases runs each case as its own user of one server.
func CLICases(t *testing.T, server *harness.Server) func(string, func(*testing.T, *CLI)) {
	return func(name string, test func(*testing.T, *CLI)) {
		t.Run(name, func(t *testing.T) { test(t, NewCLI(t, server)) })
	}
}
