package sdk

import (
	"testing"

	"cubby/e2e/harness"
)

func TestJavaScriptSDK(t *testing.T) {
	t.Parallel()
	for suite, flags := range harness.InOrder(map[string][]string{
		"core":  nil,
		"state": nil,
		"pool":  {"--pool-size", "1"},
	}) {
		t.Run(suite, func(t *testing.T) {
			t.Parallel()
			harness.Start(t, harness.Options{Flags: flags}).NodeTest(t, suite)
		})
	}
}

func TestPythonSDK(t *testing.T) {
	t.Parallel()
	for requirements, suites := range harness.InOrder(map[string][]string{
		"newest":   {"core", "state", "newest"},
		"e2b-2.31": {"core", "state"},
	}) {
		for _, suite := range suites {
			t.Run(requirements+"/"+suite, func(t *testing.T) {
				t.Parallel()
				harness.Start(t, harness.Options{}).Pytest(t, requirements, suite)
			})
		}
	}
}
