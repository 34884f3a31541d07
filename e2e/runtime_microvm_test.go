//go:build microvm

package e2e

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"cubby/e2e/harness"
)

func TestMicroVMContract(t *testing.T) { keepsTheContract(t, "microvm") }

func TestMicroVMWithTheSDKs(t *testing.T) { servesTheSDKs(t, "microvm") }

func TestMicroVMLimits(t *testing.T) { limitsHold(t, "microvm") }

func TestMicroVMGoesOnAfterLingering(t *testing.T) { goesOnAfterLingering(t, "microvm") }

func TestMicroVMWithAReservedDiskLosesNoWrites(t *testing.T) {
	losesNoWritesWithAReservedDisk(t, "microvm", "--allow-emulation")
}

func TestMicroVMWaitsForRoomOnAFullDisk(t *testing.T) {
	s, fill, free := startOnASmallDisk(t, "--allow-emulation")
	request := harness.JSON{"runtime": "microvm", "diskSizeMB": 256, "timeout": 3600}
	sb, doomed := s.Create(t, request), s.Create(t, request)
	fill()
	// The first stalls in the middle of its pause, which has it write back. The second has stalled before.
	doomed.Run(t, "head -c 5M /dev/urandom >cached")
	sb.Run(t, `head -c 5M /dev/urandom >cached; sha256sum cached >/dev/shm/sums
		(sleep 1; head -c 5M /dev/urandom >new; sha256sum new >>/dev/shm/sums; sync new && touch /dev/shm/synced) >/dev/null 2>&1 &`)
	harness.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if _, err := sb.TryExec(ctx, "", "true"); err == nil {
			return errors.New("it still runs")
		}
		return nil
	})
	for _, each := range []*harness.Sandbox{doomed, sb} {
		if reply, err := s.Try("POST", "/sandboxes/"+each.ID+"/pause", harness.JSON{}); err != nil || reply.Status < http.StatusInternalServerError {
			t.Fatalf("a pause on a full disk gave %+v, %v", reply, err)
		}
	}
	s.Kill9(t)
	s.Restart(t)
	doomed.Kill(t)
	free()
	sb.Run(t, "until test -e /dev/shm/synced; do sleep .1; done")
	wantOutput(t, sb, "grep -c volatile /proc/mounts; true", "0")
	wantSumsAfterAPause(t, s, sb)
}

func TestMicroVMChoice(t *testing.T) {
	options := withProfiles(t, "profiles: {hard: {runtime: microvm, allow-emulation: true, template: web, pool-size: 1, volumes: '*'}, pinned: {template: web, allow-emulation: true}}")
	options.Flags = append(options.Flags, "--allow-emulation", "--pool-size", "0")
	server := harness.Start(t, options)
	admin := theAdmin(t, server)
	admin.exits(0, "Preparing the runtime microvm", "template", "prepare", "--runtime", "microvm", "base")
	admin.dockerfile("FROM base")
	admin.ok("template", "build", "web")
	pinned := newKeyHolder(t, server, "pinned")
	old := pinned.make(harness.JSON{"timeout": 3600})
	oldMemory := pinned.snapshot(old, nil).SnapshotID
	admin.ok(append([]string{"template", "build", "web", "--runtime", "microvm"}, serviceFlags...)...)
	admin.isRefused("POST /sandboxes", harness.JSON{"profile": "pinned", "runtime": "gvisor"}, 403, "weaker than its template's")
	pinned.isRefused("POST /sandboxes", harness.JSON{"templateID": oldMemory}, 403, "weaker than its template's")
	pinned.isRefused("POST /sandboxes/"+old+"/fork", nil, 403, "no longer allows")

	admin.awaitPool("web", "microvm")
	plain := admin.make(harness.JSON{"profile": "hard", "timeout": 3600})
	admin.runsUnder(plain, "microvm")
	admin.run(plain, "echo saved >note")
	memory := admin.snapshot(plain, harness.JSON{"memory": true}).SnapshotID
	admin.mentions("/home/user/note", "sandbox", "diff", plain)

	t.Run("a rollback leads to no weaker runtime", func(t *testing.T) {
		admin := theAdmin(t, server)
		weak, strong := admin.make(nil), admin.make(harness.JSON{"runtime": "microvm"})
		admin.exits(1, "weaker than the sandbox's", "sandbox", "rollback", strong, admin.snapshot(weak, nil).SnapshotID)
		admin.ok("sandbox", "rollback", weak, memory)
		admin.runsUnder(weak, "microvm")
	})

	t.Run("modules load, also after a restore", func(t *testing.T) {
		theAdmin(t, server).gives(plain, `sudo python3 -c 'import socket; socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)'; grep -c ^af_alg /proc/modules`, "1")
	})

	t.Run("the files of saved memory can be had", func(t *testing.T) {
		admin := theAdmin(t, server)
		admin.ok("sandbox", "pause", plain)
		admin.mentions("/home/user/note", "sandbox", "diff", plain)
	})

	t.Run("with a volume it boots afresh, and saves files", func(t *testing.T) {
		admin := theAdmin(t, server)
		const why = "cannot save memory while the volume"
		mounts, before := admin.newMount(), admin.awaitPool("web", "microvm")
		admin.isRefused("POST /sandboxes", harness.JSON{"templateID": memory, "volumeMounts": mounts}, 400, "only at a fresh boot")
		id := admin.make(harness.JSON{"profile": "hard", "volumeMounts": mounts, "timeout": 3600})
		if after := admin.awaitPool("web", "microvm"); after.Hits != before.Hits || admin.detail(id).SavesMemory {
			t.Errorf("the pool was %+v, and is %+v; the sandbox is %+v", before, after, admin.detail(id))
		}
		admin.gives(id, "echo kept | tee note >/data/note; cat /tmp/service", "up")
		admin.isRefused("POST /sandboxes/"+id+"/pause", harness.JSON{"memory": true}, 400, why)
		admin.isRefused("POST /sandboxes/"+id+"/fork", nil, 400, why)
		admin.exits(1, "only at a fresh boot", "sandbox", "rollback", id, memory)
		server.Restart(t)
		admin.gives(id, "echo $(cat note /data/note)", "kept kept")
		admin.mentions(why, "sandbox", "logs", id)
	})
}
