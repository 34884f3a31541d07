package hostenv

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/model"
)

func TestPageCacheAtTheLimitDoesNotBlameTheMachine(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"memory.oom_control": "oom_kill 1", "memory.failcnt": "900"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for want, readingsMB := range map[string][]int64{
		"the host ran out":      {100},
		"more than its 256 MB":  {100, 900, 1},
		"its own or the host's": nil,
	} {
		e := new(StateDir).newEnv("machine")
		e.Size, e.Cgroup = model.Size{CPUs: 1, MemoryMB: 256}, cgroup.Group{Dirs: map[string]string{"memory": dir}}
		e.StopLargest = func(context.Context, int64) ([]int32, func(), error) { return nil, nil, os.ErrProcessDone }
		e.WatchMemory(func() (reading Reading, ok bool) {
			if len(readingsMB) == 0 {
				e.stop()
				return reading, false
			}
			reading.Charged = readingsMB[0] << 20
			readingsMB = readingsMB[1:]
			return reading, true
		})
		if got := e.LimitHit(); !strings.Contains(got, want) {
			t.Errorf("want %q, got %q", want, got)
		}
	}
}
