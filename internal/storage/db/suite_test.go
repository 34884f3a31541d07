package db_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cubby/internal/storage/db"
)

// opener returns an empty store, until the test ends.
type opener func(t *testing.T) *db.Store

// runSuite runs the tests that both databases must pass.
func runSuite(t *testing.T, open opener) {
	for name, check := range map[string]func(*testing.T, opener){
		"pages give every match once, in order":   pagesGiveEveryMatchOnceInOrder,
		"pruning keeps the logs that matter":      pruneKeepsTheLogsThatMatter,
		"tags follow the latest good attempt":     tagsFollowTheLatestGoodAttempt,
		"quota and usage follow the sandboxes":    quotaAndUsageFollowTheSandboxes,
		"a suspended sandbox keeps its quota":     aSuspendedSandboxKeepsItsQuota,
		"a sandbox's records":                     sandboxRecords,
		"a project's records":                     projectRecords,
		"a template's records":                    templateRecords,
		"a task's records":                        taskRecords,
		"limits hold against writers at once":     limitsHoldAgainstWritersAtOnce,
		"metering beside starts counts each once": meteringCountsEachStartOnce,
	} {
		t.Run(name, func(t *testing.T) { check(t, open) })
	}
}

func TestSQLite(t *testing.T) {
	runSuite(t, func(t *testing.T) *db.Store {
		dir := t.TempDir()
		writeKey(t, dir, "the key")
		s, err := db.Open(t.Context(), filepath.Join(dir, "a folder?#%.db"))
		must(t, err)
		t.Cleanup(func() { s.Close() })
		return s
	})
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

// queryResult holds what a query returned.
type queryResult struct {
	value any
	err   error
}

func got[T any](value T, err error) queryResult { return queryResult{value, err} }

func count[T any](values []T, err error) queryResult { return queryResult{len(values), err} }

func page[T any](values []T, _ string, err error) queryResult { return queryResult{len(values), err} }

func (a queryResult) is(t *testing.T, want any) {
	t.Helper()
	must(t, a.err)
	if difference := cmp.Diff(want, a.value); difference != "" {
		t.Fatalf("(-want +got):\n%s", difference)
	}
}

func fails(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %q", err, text)
	}
}
