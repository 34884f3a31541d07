package sdk

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

func TestCSVReportExample(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{})
	for name, argv := range harness.InOrder(map[string][]string{
		"JavaScript": {"node", "run.mjs"},
		"Python":     {harness.Python(t, "newest"), "run.py"},
		"cubby run": {
			harness.Binary(t), "run", "--put", "report.py", "--put", "input.csv", "--get", "report.json", "--",
			"python3", "report.py",
		},
	}) {
		t.Run(name, func(t *testing.T) {
			dir := fixture.CopyCSVReport(t)
			run := func() harness.Result {
				cmd := server.Command(argv[0], argv[1:]...)
				cmd.Dir = dir
				return harness.Run(t, cmd)
			}
			fixture.RequireCSVReport(t, dir, run())

			// The report of the first run is still there, and must not pass for a new one.
			writeCSVInput(t, dir, "sku,qty\nA-1,2\nB-2,много\nA-1,1\n")
			requireNoCSVReport(t, dir, run(), "line 3", "много")
			if ids := server.List(t); len(ids) != 0 {
				t.Errorf("sandboxes left running: %q", ids)
			}
		})
	}
}

func TestCSVReportReadsFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	dir := fixture.CopyCSVReport(t)
	run := func(t *testing.T, input string) harness.Result {
		writeCSVInput(t, dir, input)
		cmd := exec.Command("python3", "report.py")
		cmd.Dir = dir
		return harness.Run(t, cmd)
	}
	for name, input := range harness.InOrder(map[string]string{
		"from Excel":       "\ufeffsku,qty\r\nA-1,2\r\nB-2,3\r\nA-1,1\r\n",
		"semicolons":       "sku;qty\nA-1;2\nB-2;3\nA-1;1",
		"tabs":             "sku\tqty\nA-1\t2\nB-2\t3\nA-1\t1\n",
		"typed by hand":    "\n SKU , Qty\n\nA-1 , 2\n\"B-2\", \"3\"\n,\nA-1,1.0\n\n",
		"title and extras": "Stock, May\n\nqty,note,sku\n2,\"a, b\",A-1\n3,,B-2\n1,,A-1\n",
	}) {
		t.Run(name, func(t *testing.T) { fixture.RequireCSVReport(t, dir, run(t, input)) })
	}
	for cause, input := range harness.InOrder(map[string]string{
		"no header":           "A-1,2\n",
		"'1.000'":             "sku,qty\nA-1,1.000\n",
		"more cells":          "sku,qty\nA-1,1,000\n",
		"no sku":              "sku,qty\n,2\n",
		"more than one":       "sku,qty,qty\nA-1,1,2\n",
		"save it as UTF-8":    "sku,qty\n\xe9,2\n",
		"differ only in case": "sku,qty\nA-1,2\na-1,1\n",
		"looks like a total":  "sku,qty\nA-1,2\nTotal,2\n",
		"line 3":              "sku,qty\n\"A-1,2\nB-2,3\n",
	}) {
		t.Run(cause, func(t *testing.T) { requireNoCSVReport(t, dir, run(t, input), cause) })
	}
}

func writeCSVInput(t *testing.T, dir, text string) {
	if err := os.WriteFile(filepath.Join(dir, "input.csv"), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func requireNoCSVReport(t *testing.T, dir string, result harness.Result, causes ...string) {
	t.Helper()
	for _, cause := range append(causes, "ValueError") {
		if result.ExitCode == 0 || !strings.Contains(result.Stderr, cause) {
			t.Errorf("want a failure that says %q, got %s", cause, result)
		}
	}
	if _, err := os.Stat(filepath.Join(dir, "report.json")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a run that failed left a report.json (%v)", err)
	}
}
