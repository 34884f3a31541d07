package interpreter

import (
	"strings"
	"testing"
)

func TestOnlyANewSandboxIsReseeded(t *testing.T) {
	d, old := ipython(), map[string]string{sandboxIDVariable: "a"}
	if code := d.envUpdate(old, old); code != "" {
		t.Errorf("no change costs a cell: %s", code)
	}
	if code := d.envUpdate(old, map[string]string{sandboxIDVariable: "a", "B": "c"}); strings.Contains(code, d.reseed) {
		t.Errorf("a new variable reseeds: %s", code)
	}
	if code := d.envUpdate(old, map[string]string{sandboxIDVariable: "b"}); !strings.Contains(code, d.reseed) {
		t.Errorf("a new id does not reseed: %s", code)
	}
}
