//go:build microvm

package resources

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

func TestMicroVMLimits(t *testing.T) { limitsHold(t, "microvm") }

func TestMicroVMWithAReservedDiskLosesNoWrites(t *testing.T) {
	losesNoWritesWithAReservedDisk(t, "microvm", "--allow-emulation")
}

func TestMicroVMWaitsForRoomOnAFullDisk(t *testing.T) {
	s, fill, free := fixture.StartOnSmallDisk(t, "--allow-emulation")
	request := harness.JSON{"runtime": "microvm", "diskSizeMB": 256, "timeout": 3600}
	sb, doomed := s.Create(t, request), s.Create(t, request)
	fill()
	// The first stalls in the middle of its pause, which has it write back. The second has stalled before.
	doomed.Run(t, "head -c 5M /dev/urandom >cached")
	sb.Run(t, `head -c 5M /dev/urandom >cached; sha256sum cached >/dev/shm/sums
		(sleep 1; head -c 5M /dev/urandom >new; sha256sum new >>/dev/shm/sums
		sync new && touch /dev/shm/synced) >/dev/null 2>&1 &`)
	harness.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if _, err := sb.TryExec(ctx, "", "true"); err == nil {
			return errors.New("it still runs")
		}
		return nil
	})
	for _, each := range []*harness.Sandbox{doomed, sb} {
		if reply, err := s.Try("POST", "/sandboxes/"+each.ID+"/pause", harness.JSON{}); err != nil ||
			reply.Status < http.StatusInternalServerError {
			t.Fatalf("a pause on a full disk gave %+v, %v", reply, err)
		}
	}
	s.Kill9(t)
	s.Restart(t)
	doomed.Kill(t)
	free()
	sb.Run(t, "until test -e /dev/shm/synced; do sleep .1; done")
	harness.WantOutput(t, sb, "grep -c volatile /proc/mounts; true", "0")
	wantSumsAfterAPause(t, s, sb)
}
