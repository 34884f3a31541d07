package harness

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// APIKey is the admin key of every test server.
const APIKey = "e2b_0123456789abcdef0123456789abcdef01234567"

// buildTimeout covers a first start, which makes the base image.
const buildTimeout = 30 * time.Minute

// baseFailed is in the log of a server that will never be ready.
const baseFailed = `msg="cannot build a template" template=base `

// Options say how a server is run. The zero value gives the defaults of cubby serve, except for prebuild,
// pause-linger and sleep-after.
type Options struct {
	// Flags follow "cubby serve --listen ... --data-dir ...".
	Flags []string
	// Env holds NAME=value pairs for the server, on top of the test's own environment.
	Env []string
	// Runtime is the default one, if not gVisor. MicroVMs may be emulated.
	Runtime string
	// Binary is run in place of the binary under test.
	Binary string
	// Disk is a folder that takes the data directory, if it is to be on a disk of its own.
	Disk string
	// Templates are the built-in templates, besides base, that must be built already.
	Templates []string
	// Prefix is a command that execs the server and its clients, such as
	// {"nsenter", "--net=/run/netns/NAME"}.
	Prefix []string
	// Transport carries the harness's own requests. With a Prefix that changes
	// the network, it must dial there too.
	Transport http.RoundTripper
	// Listen, with such a Prefix, makes the harness's own listeners there.
	Listen func(address string) net.Listener
}

// Server is a running cubby serve. Its methods take the test or subtest that they should fail.
type Server struct {
	// Options may be changed before a Restart.
	Options Options
	// URL and DataDir stay the same across restarts.
	URL     string
	DataDir string
	// HTTP reaches the server, and never through a proxy.
	HTTP *http.Client

	t         testing.TB
	scratch   string
	process   *os.Process
	exited    chan struct{}
	exitErr   error // set before exited is closed
	closeOnce sync.Once
	inService atomic.Bool
	// crash kills the server, and returns once the next one is ready.
	crash func() error
}

// Start returns a server that can create sandboxes. When the test ends, its
// sandboxes are killed and it is stopped; the test fails if a process, mount or
// cgroup is left, and a failed test shows the server's log.
func Start(t testing.TB, options Options) *Server {
	t.Helper()
	s := newServer(t, options)
	SeedImages(t, s.DataDir, options.Templates...)
	if options.Runtime == "microvm" {
		SeedImages(t, s.DataDir, guestKernel)
	}
	Must(t, s.launch())
	return s
}

// Restore is Start on the data of a backup. `cubby restore` must succeed, and say a text.
func Restore(t testing.TB, options Options, backup, says string) *Server {
	t.Helper()
	s := newServer(t, options)
	if got := s.CLI(t, "restore", backup); got.ExitCode != 0 || !strings.Contains(got.Stderr, says) {
		t.Fatalf("want a restore that says %q, got %s", says, got)
	}
	Must(t, s.launch())
	return s
}

func newServer(t testing.TB, options Options) *Server {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatal("sandboxes need root: run make test, which uses sudo")
	}
	options.Binary = cmp.Or(options.Binary, Binary(t))
	if options.Transport == nil {
		options.Transport = &http.Transport{MaxIdleConnsPerHost: 16}
	}
	// Unlike /tmp, /var/tmp is on a disk everywhere.
	scratch, err := os.MkdirTemp("/var/tmp", "cubby-test-")
	Must(t, err)
	s := &Server{
		Options: options,
		DataDir: filepath.Join(cmp.Or(options.Disk, scratch), "data"),
		HTTP:    &http.Client{Transport: options.Transport},
		t:       t,
		scratch: scratch,
	}
	s.crash = func() error { return errors.Join(s.signal(syscall.SIGKILL), s.launch()) }
	t.Cleanup(s.close)
	Must(t, errors.Join(os.Mkdir(s.DataDir, 0o700), os.Mkdir(s.home(), 0o700)))
	return s
}

// PID is the server's process id.
func (s *Server) PID() int { return s.process.Pid }

// Log is all that the server has printed, across restarts.
func (s *Server) Log() string {
	log, _ := os.ReadFile(s.logFile()) // absent only before the first start
	return string(log)
}

// Exited is closed once the server that was last started has ended.
func (s *Server) Exited() <-chan struct{} { return s.exited }

// Kill9 ends the server as a crash would. Its sandboxes run on.
func (s *Server) Kill9(t testing.TB) {
	t.Helper()
	Must(t, s.signal(syscall.SIGKILL))
}

// PowerOff ends the server and all its sandboxes at once.
func (s *Server) PowerOff(t testing.TB) {
	t.Helper()
	s.Kill9(t)
	Must(t, removeLeftovers(s.DataDir))
}

// Stop sends SIGTERM, and requires a clean exit that leaves no process, mount or cgroup.
func (s *Server) Stop(t testing.TB) {
	t.Helper()
	Must(t, s.stop())
}

// Restart starts the server again on the same port and folder, after a Stop if it still runs.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	if s.running() {
		s.Stop(t)
	}
	Must(t, s.launch())
}

// WantStartError starts a stopped server again, and requires that it exits with an error that contains a text.
func (s *Server) WantStartError(t testing.TB, text string) {
	t.Helper()
	logged := len(s.Log())
	err := s.launch()
	if s.running() || s.exitErr == nil || !strings.Contains(s.Log()[logged:], text) {
		t.Fatalf("want a start that fails with %q, got %v and:\n%s", text, err, s.Log()[logged:])
	}
}

func (s *Server) home() string    { return filepath.Join(s.scratch, "home") }
func (s *Server) logFile() string { return filepath.Join(s.scratch, "server.log") }

func (s *Server) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.process != nil
	}
}

func (s *Server) launch() error {
	log, err := os.OpenFile(s.logFile(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	listen := cmp.Or(strings.TrimPrefix(s.URL, "http://"), "127.0.0.1:0")
	argv := slices.Concat(s.Options.Prefix,
		[]string{s.serverBinary(), "serve", "--listen", listen, "--data-dir", s.DataDir}, s.Options.Flags)
	cmd := exec.Command(argv[0], argv[1:]...)
	// Building an image needs the host's package sources, proxies and certificates.
	inherited := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "CUBBY_") || strings.HasPrefix(pair, "E2B_")
	})
	// With no standby machines, each resume tests its snapshot.
	cmd.Env = slices.Concat(inherited, []string{
		"CUBBY_API_KEY=" + APIKey, "CUBBY_PREBUILD=false", "CUBBY_PAUSE_LINGER=0", "CUBBY_SLEEP_AFTER=0",
	}, s.Options.Env)
	// A race is reported from the log when the test ends, so it must not change or delay the exit as well.
	cmd.Env = append(cmd.Env, "GORACE=exitcode=0 atexit_sleep_ms=0")
	if s.Options.Runtime != "" {
		cmd.Env = append(cmd.Env, "CUBBY_DEFAULT_RUNTIME="+s.Options.Runtime, "CUBBY_ALLOW_EMULATION=true")
	}
	cmd.Stdout, cmd.Stderr = log, log
	logged := len(s.Log())
	if err := s.supervise(cmd); err != nil {
		return err
	}
	err = poll(buildTimeout, func() error {
		if !s.running() || strings.Contains(s.Log()[logged:], baseFailed) {
			return nil
		}
		return s.ready()
	})
	if strings.Contains(s.Log()[logged:], baseFailed) {
		return errors.New("the server cannot make the base template")
	}
	if !s.running() {
		return fmt.Errorf("the server exited as it started: %v", s.exitErr)
	}
	s.PutInService()
	return err
}

// supervise starts a server that stops by itself if the tests time out or are killed.
func (s *Server) supervise(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig is sent when the starting thread ends, so no other goroutine may use that thread.
		runtime.LockOSThread()
		defer close(exited)
		err := cmd.Start()
		if started <- err; err == nil {
			s.exitErr = cmd.Wait()
		}
	}()
	err := <-started
	s.process, s.exited = cmd.Process, exited
	return err
}

func (s *Server) ready() error {
	text, err := os.ReadFile(filepath.Join(s.DataDir, "server.json"))
	if err != nil {
		return err
	}
	var listening struct {
		URL string
		PID int
	}
	if err := json.Unmarshal(text, &listening); err != nil {
		return err
	}
	if listening.PID != s.PID() {
		return errors.New("server.json is still that of an earlier server")
	}
	if s.URL == "" {
		s.URL = listening.URL
	}
	return s.call(http.MethodGet, "/health", nil, nil)
}

func (s *Server) signal(signal syscall.Signal) error {
	s.TakeOutOfService()
	if err := s.process.Signal(signal); err != nil {
		return fmt.Errorf("signal the server: %w", err)
	}
	defer s.HTTP.CloseIdleConnections()
	select {
	case <-s.exited:
		return nil
	case <-time.After(Timeout):
		// SIGQUIT puts every goroutine's stack in the log.
		err := s.process.Signal(syscall.SIGQUIT)
		<-s.exited
		return errors.Join(fmt.Errorf("the server still ran %s after %q", Timeout, signal), err)
	}
}

func (s *Server) stop() error {
	if err := s.signal(syscall.SIGTERM); err != nil {
		return err
	}
	if s.exitErr != nil {
		return fmt.Errorf("the server's exit on SIGTERM: %w", s.exitErr)
	}
	return awaitNoLeftovers(s.DataDir)
}

func (s *Server) close() {
	s.closeOnce.Do(func() {
		if err := s.drain(); err != nil {
			s.t.Errorf("shut the server down: %v", err)
		}
		for _, report := range raceReports(s.Log()) {
			s.t.Errorf("the server has a data race:\n%s", report)
		}
		if s.t.Failed() {
			lines := strings.Split(s.Log(), "\n")
			s.t.Logf("the end of the server's log:\n%s", strings.Join(lines[max(0, len(lines)-200):], "\n"))
		}
		if err := removeLeftovers(s.DataDir); err != nil {
			s.t.Errorf("clean up after the server: %v", err)
		} else if err := os.RemoveAll(s.scratch); err != nil {
			s.t.Error(err)
		}
	})
}

// drain kills every sandbox and stops the server.
func (s *Server) drain() error {
	if s.URL == "" {
		return nil
	}
	if !s.running() {
		if s.exitErr == nil {
			return awaitNoLeftovers(s.DataDir)
		}
		// Only a server can take down the sandboxes that a crash left running.
		if err := s.launch(); err != nil {
			return err
		}
	}
	return errors.Join(s.killAll(), s.stop())
}
