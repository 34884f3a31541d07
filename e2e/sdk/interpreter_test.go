package sdk

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/internal/client"
	"cubby/internal/proto/interpreterapi"
	"cubby/internal/proto/rest"
)

const interpreterTemplate = "code-interpreter-v1"

func TestInterpreter(t *testing.T) {
	t.Parallel()
	// One server, since each takes its own snapshot of the warm kernel.
	server := harness.Start(t, harness.Options{
		Templates: []string{interpreterTemplate}, Flags: []string{"--pool-size", "1", "--host-sources"},
	})
	for name, test := range harness.InOrder(map[string]func(*testing.T, *harness.Server){
		"Python":     func(t *testing.T, s *harness.Server) { s.Pytest(t, "interpreter", "interpreter") },
		"JavaScript": func(t *testing.T, s *harness.Server) { s.NodeTest(t, "interpreter") },
		"Go":         testRunCode,
		"R":          testKernelOfACustomTemplate,
		"smolagents": testSmolagentsExample,
	}) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server)
		})
	}
}

// The first suite builds the template.
func testKernelOfACustomTemplate(t *testing.T, server *harness.Server) {
	server.Pytest(t, "interpreter", "interpreter_r")
	server.NodeTest(t, "interpreter-r")
}

func testRunCode(t *testing.T, server *harness.Server) {
	api, err := client.New(server.URL, harness.APIKey)
	if err != nil {
		t.Fatal(err)
	}
	defer api.Close()
	sandbox, err := api.Create(t.Context(), rest.NewSandbox{TemplateID: interpreterTemplate, Timeout: new(3600)})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Call(t, http.MethodDelete, "/sandboxes/"+sandbox.ID, nil, nil)

	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	err = sandbox.StreamCode(ctx, client.Cell{Code: "x = 1; print('go')\nwhile True: pass"}, func(
		event interpreterapi.Event, _ int,
	) error {
		if event.Type == interpreterapi.TypeStdout {
			hangUp()
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("an abandoned cell gave %v", err)
	}
	got, err := sandbox.RunCode(t.Context(), client.Cell{Code: "print('a'); [x]"})
	if err != nil || got.Stdout != "a\n" || got.Text() != "[1]" || string(got.Results[0].JSON) != "[1]" || got.Error != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err = sandbox.RunCode(t.Context(), client.Cell{Code: "y"}); err != nil || got.Error == nil ||
		got.Error.Name != "NameError" {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err = sandbox.RunCode(t.Context(),
		client.Cell{Code: "while True: print('x' * 4_000_000, flush=True)"}); !errors.Is(err, client.ErrTooMuchOutput) {
		t.Errorf("endless output gave %v", err)
	}
	_, err = sandbox.RunCode(t.Context(), client.Cell{Language: "cobol"})
	if client.Status(err) != http.StatusBadRequest || !strings.Contains(err.Error(), "cobol") {
		t.Errorf("an unknown language gave %v", err)
	}
}

func testSmolagentsExample(t *testing.T, server *harness.Server) {
	dir := t.TempDir()
	run := func(args ...string) harness.Result {
		cmd := server.Command(harness.Python(t, "interpreter"),
			append([]string{harness.Path(t, "examples", "smolagents", "run.py")}, args...)...)
		cmd.Dir = dir
		return harness.Run(t, cmd)
	}
	result := run()
	fixture.RequireCSVReport(t, dir, result)
	if !strings.HasSuffix(result.Stdout, `{"A-1": 3, "B-2": 3}`+"\n") {
		t.Errorf("the answer is missing from %s", result)
	}

	writeCSVInput(t, dir, "sku,qty\nA-1,2\nB-2,много\n")
	for arg, cause := range map[string]string{"--misquote": "disagrees with report.json", "input.csv": "line 3: qty 'много'"} {
		if result = run(arg); result.ExitCode != 1 || !strings.Contains(result.Stderr, cause) {
			t.Errorf("want a failure that says %q, got %s", cause, result)
		}
		if _, err := os.Stat(filepath.Join(dir, "report.json")); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a run that failed left a report.json (%v)", err)
		}
	}
}
