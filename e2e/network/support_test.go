package network

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cubby/e2e/harness"
)

// outcomes says how each target of testdata/reach.py should fare.
type outcomes map[string]string

func requireReach(t *testing.T, sandbox *harness.Sandbox, want outcomes) {
	t.Helper()
	source, err := os.ReadFile(harness.Path(t, "e2e", "testdata", "reach.py"))
	if err != nil {
		t.Fatal(err)
	}
	command := "python3 -"
	for target := range want {
		command += " '" + target + "'"
	}
	var got outcomes
	if err := json.Unmarshal([]byte(sandbox.Run(t, command+" <<'END'\n"+string(source)+"END")), &got); err != nil {
		t.Fatal(err)
	}
	if difference := cmp.Diff(want, got); difference != "" {
		t.Fatalf("(-want +got):\n%s", difference)
	}
}
