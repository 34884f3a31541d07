package harness

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// ClientEnv is a client's whole environment: it knows this server and no other.
func (s *Server) ClientEnv() []string {
	port := s.URL[strings.LastIndex(s.URL, ":")+1:]
	return []string{
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + s.home(),
		"LANG=C.UTF-8",
		"NO_COLOR=1",
		"NO_UPDATE_NOTIFIER=1",
		"PYTHONDONTWRITEBYTECODE=1",
		"CUBBY_URL=" + s.URL,
		"CUBBY_API_KEY=" + APIKey,
		"CUBBY_DATA_DIR=" + s.DataDir,
		"E2B_API_KEY=" + APIKey,
		"E2B_API_URL=" + s.URL,
		"E2B_SANDBOX_URL=" + s.URL,
		"E2B_VOLUME_API_URL=" + s.URL,
		"E2B_DOMAIN=localhost:" + port,
	}
}

// Command prepares any program as a client of this server, in a scratch folder.
func (s *Server) Command(name string, args ...string) *exec.Cmd {
	argv := slices.Concat(s.Options.Prefix, []string{name}, args)
	cmd := exec.CommandContext(s.t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = s.home(), s.ClientEnv(), 10*time.Second
	return cmd
}

// CLI runs cubby against this server, whatever its exit code.
func (s *Server) CLI(t testing.TB, args ...string) Result {
	t.Helper()
	return Run(t, s.Command(Binary(t), args...))
}

// Run runs a program on the host to its end, whatever its exit code.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		Must(t, err)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}

// Python returns an interpreter that has the packages of e2e/python/requirements/NAME.txt.
func Python(t testing.TB, name string) string {
	t.Helper()
	venv := Path(t, ".tools", "venv", name)
	install(t, "venv", venv, Path(t, "e2e", "python", "requirements", name+".txt"))
	return venv + "/bin/python"
}

// NodeModules returns the folder that has the packages of package.json.
func NodeModules(t testing.TB) string {
	t.Helper()
	install(t, "node-modules")
	return Path(t, "node_modules")
}

func install(t testing.TB, args ...string) {
	t.Helper()
	Must(t, withFileLock(Path(t, ".tools", "install.lock"), func() error {
		return runQuietly(exec.Command(Path(t, "scripts", "install"), args...))
	}))
}

// Pytest runs the tests in e2e/python/SUITE, a folder or a file, with the
// packages that Python installs for requirements. Env holds more NAME=value pairs.
func (s *Server) Pytest(t testing.TB, requirements, suite string, env ...string) {
	t.Helper()
	s.runSuite(t, env, Python(t, requirements), "-m", "pytest", Path(t, "e2e", "python", suite))
}

// NodeTest runs the *.test.js files in e2e/js/SUITE. Env holds more NAME=value pairs.
func (s *Server) NodeTest(t testing.TB, suite string, env ...string) {
	t.Helper()
	NodeModules(t)
	files, _ := filepath.Glob(Path(t, "e2e", "js", suite, "*.test.js"))
	if len(files) == 0 {
		t.Fatalf("e2e/js/%s has no tests", suite)
	}
	flags := []string{"--test", "--test-concurrency=1", "--test-reporter=spec", "--test-timeout=600000", "--test-force-exit"}
	s.runSuite(t, env, "node", append(flags, files...)...)
}

// runSuite sets CUBBY_TEST_CRASH_URL for the suite. A POST to that URL kills the
// server with SIGKILL, and returns once the next server is ready.
// CUBBY_TEST_RUNTIME names the runtime that its sandboxes get.
func (s *Server) runSuite(t testing.TB, env []string, name string, args ...string) {
	t.Helper()
	crash := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if err := s.crash(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
	if s.Options.Listen != nil {
		crash.Listener.Close()
		crash.Listener = s.Options.Listen("127.0.0.1:0")
	}
	crash.Start()
	defer crash.Close()
	cmd := s.Command(name, args...)
	cmd.Env = slices.Concat(cmd.Env, []string{
		"CUBBY_TEST_CRASH_URL=" + crash.URL, "CUBBY_TEST_RUNTIME=" + cmp.Or(s.Options.Runtime, "gvisor"),
	}, env)
	out, err := cmd.CombinedOutput()
	t.Logf("\n%s", out)
	Must(t, err)
}
