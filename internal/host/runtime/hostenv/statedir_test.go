//go:build privileged

package hostenv

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
)

func TestABackgroundMachineIsPromotedInTheMiddleOfItsStart(t *testing.T) {
	state, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer state.Close()
	promoted, promote := context.WithCancel(t.Context())
	defer promote()
	options := runtime.Options{ID: "refill", Background: true, Promoted: promoted}
	env, err := state.Create(options, cgroup.Limits{CPUs: 1, Memory: 64 << 20, Tasks: 16})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = env.Destroy() }()
	file, least, usual := "cpu.shares", "2\n", "1024\n"
	if env.Cgroup.Unified {
		file, least, usual = "cpu.weight", "1\n", "100\n"
	}
	weight := func() string {
		text, _ := os.ReadFile(filepath.Join(env.Cgroup.Dirs["cpu"], file))
		return string(text)
	}
	if got := weight(); got != least {
		t.Fatalf("it starts with the weight %q", got)
	}
	promote()
	for deadline := time.Now().Add(time.Minute); weight() != usual; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it keeps the weight %q", weight())
		}
	}
}
