package sandbox

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

// contents is what a sandbox holds: one value on its disk, and one only in its memory.
type contents struct{ disk, memory string }

func (c contents) without(filesOnly bool) contents {
	if filesOnly {
		c.memory = ""
	}
	return c
}

type modelled struct {
	contents
	paused bool
	// handle is the first one given out, so its token must last.
	handle *client.Sandbox
}

// lifecycle drives a real server, and keeps what it has acknowledged.
type lifecycle struct {
	t         *testing.T
	ctx       context.Context
	server    *harness.Server
	api       *client.Client
	sandboxes map[string]*modelled
	snapshots map[string]contents
	// These are in order of creation, since ids are random and draws must repeat. The dead stay.
	sandboxIDs, snapshotIDs []string
	writes                  int
}

func TestLifecycleAgreesWithAModel(t *testing.T) {
	for name, value := range map[string]string{
		"rapid.seed": "7", "rapid.checks": "4", "rapid.steps": "45", "rapid.shrinktime": "20s", "rapid.nofailfile": "true",
	} {
		if setting := flag.Lookup(name); setting.Value.String() == setting.DefValue {
			_ = flag.Set(name, value)
		}
	}
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size=1"}})
	rapid.Check(t, func(rt *rapid.T) {
		l := &lifecycle{
			t: t, ctx: t.Context(), server: server, api: users.Client(t, server), sandboxes: map[string]*modelled{},
			snapshots: map[string]contents{},
		}
		defer l.removeAll()
		l.create(rt)
		rt.Repeat(map[string]func(*rapid.T){
			"create": l.create, "write": l.write, "pause": l.pause, "connect": l.connect, "fork": l.fork, "kill": l.kill,
			"snapshot": l.snapshot, "fromSnapshot": l.fromSnapshot, "rollback": l.rollback, "deleteSnapshot": l.deleteSnapshot,
			"restart": l.restart, "": l.check,
		})
	})
}

// pick favours the newest, which are the likeliest to be alive.
func pick(rt *rapid.T, ids []string) string {
	if len(ids) == 0 {
		rt.Skip("none yet")
	}
	return ids[len(ids)-1-rapid.IntRange(0, min(len(ids)-1, 3)).Draw(rt, "age")]
}

// expect reports whether the call was meant to succeed, and fails unless it went as meant.
func expect(rt *rapid.T, err error, status int) bool {
	if err != nil && client.Status(err) == 0 || client.Status(err) != status {
		rt.Fatalf("got %v, want status %d", err, status)
	}
	return status == 0
}

// statusForRunning is how a call that needs a running sandbox should fail, or 0.
func (l *lifecycle) statusForRunning(id string) int {
	if sandbox := l.sandboxes[id]; sandbox != nil && sandbox.paused {
		return http.StatusConflict
	}
	return statusFor(l.sandboxes, id)
}

func statusFor[T any](alive map[string]T, id string) int {
	if _, exists := alive[id]; !exists {
		return http.StatusNotFound
	}
	return 0
}

func (l *lifecycle) add(handle *client.Sandbox, holds contents) {
	l.sandboxes[handle.ID] = &modelled{contents: holds, handle: handle}
	l.sandboxIDs = append(l.sandboxIDs, handle.ID)
}

func (l *lifecycle) needRoom(rt *rapid.T) {
	if len(l.sandboxes) >= 4 {
		rt.Skip("enough sandboxes")
	}
}

func (l *lifecycle) create(rt *rapid.T) {
	l.needRoom(rt)
	handle, err := l.api.Create(l.ctx, rest.NewSandbox{TemplateID: "base", Timeout: new(3600)})
	expect(rt, err, 0)
	l.add(handle, contents{})
	l.writeIn(rt, l.sandboxes[handle.ID])
}

func (l *lifecycle) write(rt *rapid.T) {
	sandbox := l.sandboxes[pick(rt, l.sandboxIDs)]
	if sandbox == nil || sandbox.paused {
		rt.Skip("not running")
	}
	l.writeIn(rt, sandbox)
}

func (l *lifecycle) writeIn(rt *rapid.T, sandbox *modelled) {
	l.writes++
	value := fmt.Sprint(l.writes)
	_, err := sandbox.handle.Output(l.ctx, client.Shell("echo "+value+" >disk; echo "+value+" >/dev/shm/memory"))
	expect(rt, err, 0)
	sandbox.contents = contents{value, value}
}

func (l *lifecycle) pause(rt *rapid.T) {
	id, filesOnly := pick(rt, l.sandboxIDs), rapid.Bool().Draw(rt, "filesOnly")
	if expect(rt, l.api.Pause(l.ctx, id, rest.PauseRequest{Memory: new(!filesOnly)}), l.statusForRunning(id)) {
		l.sandboxes[id].paused, l.sandboxes[id].contents = true, l.sandboxes[id].without(filesOnly)
	}
}

func (l *lifecycle) connect(rt *rapid.T) {
	id, filesOnly := pick(rt, l.sandboxIDs), rapid.Bool().Draw(rt, "filesOnly")
	_, err := l.api.Connect(l.ctx, id, rest.ConnectRequest{Memory: new(!filesOnly), Timeout: new(3600)})
	if expect(rt, err, statusFor(l.sandboxes, id)) && l.sandboxes[id].paused {
		l.sandboxes[id].paused, l.sandboxes[id].contents = false, l.sandboxes[id].without(filesOnly)
	}
}

func (l *lifecycle) fork(rt *rapid.T) {
	l.needRoom(rt)
	id := pick(rt, l.sandboxIDs)
	forks, err := l.api.Fork(l.ctx, id, rest.ForkRequest{Timeout: new(3600)})
	if expect(rt, err, l.statusForRunning(id)) {
		if forks[0].Error != nil {
			rt.Fatalf("the fork failed: %+v", forks[0].Error)
		}
		l.add(l.api.Sandbox(forks[0].Sandbox.SandboxID, forks[0].Sandbox.EnvdAccessToken), l.sandboxes[id].contents)
	}
}

func (l *lifecycle) kill(rt *rapid.T) {
	id := pick(rt, l.sandboxIDs)
	expect(rt, l.api.Kill(l.ctx, id), statusFor(l.sandboxes, id))
	delete(l.sandboxes, id)
}

func (l *lifecycle) snapshot(rt *rapid.T) {
	id, filesOnly := pick(rt, l.sandboxIDs), rapid.Bool().Draw(rt, "filesOnly")
	made, err := l.api.CreateSnapshot(l.ctx, id, rest.SnapshotRequest{Memory: new(!filesOnly)})
	if expect(rt, err, l.statusForRunning(id)) {
		l.snapshots[made.SnapshotID] = l.sandboxes[id].without(filesOnly)
		l.snapshotIDs = append(l.snapshotIDs, made.SnapshotID)
	}
}

func (l *lifecycle) fromSnapshot(rt *rapid.T) {
	l.needRoom(rt)
	snapshot := pick(rt, l.snapshotIDs)
	handle, err := l.api.Create(l.ctx, rest.NewSandbox{TemplateID: snapshot, Timeout: new(3600)})
	if expect(rt, err, statusFor(l.snapshots, snapshot)) {
		l.add(handle, l.snapshots[snapshot])
	}
}

func (l *lifecycle) rollback(rt *rapid.T) {
	snapshot, id := pick(rt, l.snapshotIDs), pick(rt, l.sandboxIDs)
	_, err := l.api.Rollback(l.ctx, id, snapshot)
	if expect(rt, err, max(statusFor(l.snapshots, snapshot), statusFor(l.sandboxes, id))) {
		l.sandboxes[id].paused, l.sandboxes[id].contents = false, l.snapshots[snapshot]
	}
}

func (l *lifecycle) deleteSnapshot(rt *rapid.T) {
	snapshot := pick(rt, l.snapshotIDs)
	expect(rt, l.api.DeleteTemplate(l.ctx, snapshot), statusFor(l.snapshots, snapshot))
	delete(l.snapshots, snapshot)
}

func (l *lifecycle) restart(rt *rapid.T) {
	if rapid.Bool().Draw(rt, "crash") {
		l.server.Kill9(l.t)
	}
	l.server.Restart(l.t)
	l.api.Close()
}

func (l *lifecycle) check(rt *rapid.T) {
	listed, err := l.api.List(l.ctx, client.Filter{})
	expect(rt, err, 0)
	got, want := map[string]bool{}, map[string]bool{}
	for _, each := range listed {
		got[each.SandboxID] = each.State == rest.SandboxStatePaused
	}
	for id, sandbox := range l.sandboxes {
		want[id] = sandbox.paused
		said, err := sandbox.handle.Output(l.ctx, client.Shell(`read -r a <disk; read -r b </dev/shm/memory; echo -n "$a/$b"`))
		if sandbox.paused != (err != nil) || !sandbox.paused && said != sandbox.disk+"/"+sandbox.memory {
			rt.Fatalf("%s gave %q and %v, and the model has %+v", id, said, err, *sandbox)
		}
	}
	if difference := cmp.Diff(want, got); difference != "" {
		rt.Fatalf("which are paused (-model +server):\n%s", difference)
	}
}

func (l *lifecycle) removeAll() {
	for id := range l.sandboxes {
		_ = l.api.Kill(l.ctx, id)
	}
	for _, id := range slices.Collect(maps.Keys(l.snapshots)) {
		_ = l.api.DeleteTemplate(l.ctx, id)
	}
}
