//go:build kubernetes

// Package kubernetes tests the Helm chart on real Kubernetes. Run it with make
// test-kubernetes, which starts the cluster and runs these tests inside its network.
package kubernetes

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cubby/e2e/harness"
)

// TestSeed runs first and outside the cluster, where the base image can be built.
func TestSeed(t *testing.T) {
	harness.SeedImages(t, fromScript(t, "CUBBY_TEST_SEED"))
}

func fromScript(t *testing.T, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Fatalf("%s is not set: run make test-kubernetes", variable)
	}
	return value
}

// release is the chart under the name cubby, in a namespace of its own.
type release struct {
	namespace string
	logs      string
}

func newRelease(t *testing.T, namespace string) release {
	t.Helper()
	// Without the script, kubectl would find whatever cluster the user has.
	r := release{namespace: namespace, logs: fromScript(t, "CUBBY_TEST_LOGS")}
	r.kubectl(t, "create", "namespace", namespace)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(harness.Run(t, r.command("kubectl", "get", "pods,events", "--output=wide")).Stdout)
			t.Log(harness.Run(t,
				r.command("kubectl", "logs", "--selector=app.kubernetes.io/name=cubby", "--prefix", "--tail=40")).Stdout)
		}
	})
	return r
}

func (r release) command(program string, args ...string) *exec.Cmd {
	return exec.Command(program, append([]string{"--namespace", r.namespace}, args...)...)
}

func (r release) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return succeed(t, r.command("kubectl", args...))
}

// get returns the words that a JSONPath template makes of some objects.
func (r release) get(t *testing.T, objects, template string) []string {
	t.Helper()
	return strings.Fields(r.kubectl(t, "get", objects, "--output=jsonpath="+template))
}

// apply prepares an install or an upgrade, with these NAME=value pairs on top of testdata/values.yaml.
func (r release) apply(t *testing.T, values ...string) *exec.Cmd {
	return r.command("helm", slices.Concat([]string{"upgrade", "--install", "cubby"}, chart(t, values...))...)
}

func chart(t *testing.T, values ...string) []string {
	args := []string{
		harness.Path(t, "deploy", "helm", "cubby"), "--values", harness.Path(t, "e2e", "kubernetes", "testdata", "values.yaml"),
	}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	return args
}

// record keeps what kubectl prints until the test ends in a file among the cluster's logs, and returns its path.
func (r release) record(t *testing.T, name string, args ...string) string {
	t.Helper()
	file, err := os.Create(filepath.Join(r.logs, name+".log"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	cmd := r.command("kubectl", args...)
	cmd.Stdout, cmd.Stderr = file, file
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return file.Name()
}

func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	result := harness.Run(t, cmd)
	if result.ExitCode != 0 {
		t.Fatalf("%s: %s", cmd, result)
	}
	return result.Stdout
}

func wantRefusal(t *testing.T, cmd *exec.Cmd, cause string) {
	t.Helper()
	if result := harness.Run(t, cmd); result.ExitCode == 0 || !strings.Contains(result.Stderr, cause) {
		t.Errorf("%s: want a refusal with %q, got %s", cmd, cause, result)
	}
}

func wantWords(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}
