package sandbox_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/service/servicetest"
)

// TestMain makes the model test short and repeatable. To search further, pass -rapid.seed=0 -rapid.checks=1000.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "8", "rapid.steps": "50"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// content is what a sandbox or a snapshot holds. Memory is empty once the processes are lost.
type content struct{ file, memory string }

// expected is the model of one sandbox.
type expected struct {
	content
	id, runtime string
	// state is empty once the sandbox has ended.
	state     model.State
	lifetime  time.Duration
	deadline  time.Time
	autoPause bool
	// asleep counts only while the state is Running. MayWake says that the last action needed its machine.
	asleep, mayWake bool
}

type expectedSnapshot struct {
	content
	source model.Source
}

// world applies random operations to a server and to the model, and compares the two.
type world struct {
	*servicetest.Server
	sandboxes []*expected
	snapshots []expectedSnapshot
	writes    int
}

func TestTheLifecycleAgreesWithItsModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			standby := rapid.SampledFrom([]time.Duration{standbyTime, 0}).Draw(t, "standby")
			w := &world{Server: servicetest.New(t, withSleep, func(config *lifecycle.Config) { config.StandbyTime = standby })}
			t.Repeat(map[string]func(*rapid.T){
				"create": w.create, "pause": w.pause, "connect": w.connect, "snapshot": w.snapshot, "fork": w.fork,
				"rollback": w.rollback, "set timeout": w.setTimeout, "kill": w.kill, "wait": w.wait,
				"sleep": w.sleep, "request": w.request, "disrupt": w.disrupt, "": w.check,
			})
		})
	})
}

var injectable = []fake.Op{fake.Boot, fake.Restore, fake.SaveMemory, fake.SaveFiles, fake.Init, fake.Layer}

// attempt runs an operation, perhaps with a failure or a crash in the middle, and reports whether it succeeded.
// One that does not succeed must change nothing.
func (w *world) attempt(t *rapid.T, legal bool, operation func(context.Context, *sandbox.Manager) error) bool {
	trouble := rapid.SampledFrom([]string{"none", "none", "none", "failure", "crash"}).Draw(t, "trouble")
	var op fake.Op
	if trouble != "none" {
		op = rapid.SampledFrom(injectable).Draw(t, "at")
	}
	calls := w.Fake.Calls(op)
	if trouble == "crash" {
		defer w.Fake.Block(op)()
	} else {
		defer w.Fake.Fail(op, errInjected)()
	}
	outcome, manager := make(chan error, 1), w.Manager
	go func() { outcome <- operation(context.Background(), manager) }()
	settle()
	troubled := w.Fake.Calls(op) > calls
	if trouble == "crash" && troubled {
		w.Crash()
	}
	err := <-outcome
	if want := legal && !troubled; (err == nil) != want {
		t.Fatalf("got %v, want success: %v", err, want)
	}
	for _, box := range w.sandboxes {
		// A sleeper that cannot be restored is left paused, for its owner to deal with.
		if box.asleep && box.mayWake && troubled && trouble == "failure" && w.Record(box.id).State == model.Paused {
			box.state = model.Paused
		}
	}
	return err == nil
}

// pickToWake is pick for an action that needs the sandbox's machine.
func (w *world) pickToWake(t *rapid.T) *expected {
	box := w.pick(t)
	box.mayWake = true
	return box
}

// pick prefers the sandboxes that have not ended, and skips the action if there is none.
func (w *world) pick(t *rapid.T) *expected {
	choices := slices.DeleteFunc(slices.Clone(w.sandboxes), func(box *expected) bool { return box.state == "" })
	if len(choices) == 0 {
		t.Skip("there is no sandbox")
	}
	return rapid.SampledFrom(append(choices, w.sandboxes[0])).Draw(t, "sandbox")
}

func drawTimeout(t *rapid.T) time.Duration {
	return time.Duration(rapid.IntRange(1, 10).Draw(t, "minutes")) * time.Minute
}

// saved is what a save keeps of a sandbox.
func (box *expected) saved(filesOnly bool) content {
	if filesOnly || box.runtime == model.Container {
		return content{file: box.file}
	}
	return box.content
}

func (w *world) create(t *rapid.T) {
	from := expectedSnapshot{source: w.Source}
	from.source.Spec.Runtime = rapid.SampledFrom([]string{model.GVisor, model.GVisor, model.Container}).Draw(t, "runtime")
	from = rapid.SampledFrom(append([]expectedSnapshot{from}, w.snapshots...)).Draw(t, "from")
	box := &expected{
		content: from.content, runtime: from.source.Spec.Runtime, state: model.Running,
		lifetime: drawTimeout(t), autoPause: rapid.Bool().Draw(t, "autoPause"),
	}
	box.deadline = time.Now().Add(box.lifetime)
	if w.attempt(t, true, func(ctx context.Context, m *sandbox.Manager) error {
		created, err := m.Create(ctx, sandbox.CreateRequest{
			Project: project, Source: from.source, Timeout: &box.lifetime, Settings: model.Settings{AutoPause: box.autoPause},
		})
		box.id = created.ID
		return err
	}) {
		w.sandboxes = append(w.sandboxes, box)
	}
}

func (w *world) pause(t *rapid.T) {
	box, options := w.pickToWake(t), sandbox.SaveOptions{FilesOnly: rapid.Bool().Draw(t, "filesOnly")}
	if w.attempt(t, box.state == model.Running, func(ctx context.Context, m *sandbox.Manager) error {
		return m.Pause(ctx, project, box.id, sandbox.PauseRequest{SaveOptions: options})
	}) {
		box.state, box.content = model.Paused, box.saved(options.FilesOnly)
	}
}

func (w *world) connect(t *rapid.T) {
	box, timeout, filesOnly := w.pick(t), drawTimeout(t), rapid.Bool().Draw(t, "filesOnly")
	deadline := time.Now().Add(timeout)
	connected := w.attempt(t, box.state != "", func(ctx context.Context, m *sandbox.Manager) error {
		_, _, err := m.Connect(ctx, project, box.id, sandbox.ConnectRequest{Timeout: &timeout, FilesOnly: filesOnly})
		return err
	})
	switch {
	case connected && box.state == model.Paused:
		box.state, box.content, box.deadline = model.Running, box.saved(filesOnly), deadline
	case connected && deadline.After(box.deadline):
		box.deadline = deadline
	}
}

func (w *world) snapshot(t *rapid.T) {
	box, options := w.pickToWake(t), sandbox.SaveOptions{FilesOnly: rapid.Bool().Draw(t, "filesOnly")}
	var build model.Build
	if w.attempt(t, box.state == model.Running, func(ctx context.Context, m *sandbox.Manager) (err error) {
		build, err = m.Snapshot(ctx, project, box.id, snapshotRequest(options))
		return err
	}) {
		w.snapshots = append(w.snapshots, expectedSnapshot{box.saved(options.FilesOnly), build.Source()})
	}
}

func (w *world) fork(t *rapid.T) {
	parent := w.pickToWake(t)
	child := *parent
	child.asleep = false
	child.lifetime = drawTimeout(t)
	child.deadline = time.Now().Add(child.lifetime)
	legal := parent.state == model.Running && parent.runtime != model.Container
	if w.attempt(t, legal, func(ctx context.Context, m *sandbox.Manager) error {
		forks, err := m.Fork(ctx, project, parent.id, 1, &child.lifetime)
		if err != nil {
			return err
		}
		child.id = forks[0].Sandbox.ID
		return forks[0].Err
	}) {
		w.sandboxes = append(w.sandboxes, &child)
	}
}

func (w *world) rollback(t *rapid.T) {
	if len(w.snapshots) == 0 {
		t.Skip("there is no snapshot")
	}
	box, to, began := w.pick(t), rapid.SampledFrom(w.snapshots).Draw(t, "to"), time.Now()
	if !w.attempt(t, box.state != "", func(ctx context.Context, m *sandbox.Manager) error {
		_, err := m.Rollback(ctx, project, box.id, to.source)
		return err
	}) {
		return
	}
	if box.state == model.Paused {
		box.deadline = began.Add(max(box.lifetime, 5*time.Minute))
	}
	if to.memory != "" {
		box.runtime = to.source.Spec.Runtime
	}
	box.state, box.content, box.asleep = model.Running, to.content, false
}

func (w *world) setTimeout(t *rapid.T) {
	box, timeout := w.pick(t), drawTimeout(t)
	deadline := time.Now().Add(timeout)
	if w.attempt(t, box.state == model.Running, func(ctx context.Context, m *sandbox.Manager) error {
		return m.SetTimeout(ctx, project, box.id, timeout)
	}) {
		box.deadline = deadline
	}
}

func (w *world) kill(t *rapid.T) {
	box := w.pick(t)
	if w.attempt(t, box.state != "", func(ctx context.Context, m *sandbox.Manager) error {
		return m.Kill(ctx, project, box.id)
	}) {
		box.state = ""
	}
}

func (w *world) wait(t *rapid.T) {
	time.Sleep(time.Duration(rapid.IntRange(1, 200).Draw(t, "seconds")) * time.Second)
}

// sleep ends the process that check gives each sandbox.
func (w *world) sleep(t *rapid.T) {
	box := w.pick(t)
	if box.state == model.Running && !box.asleep {
		w.Machine(box.id).SetDaemon(false)
		time.Sleep(untilAsleep)
		box.asleep = box.runtime != model.Container
	}
}

func (w *world) request(t *rapid.T) {
	box := w.pickToWake(t)
	if w.attempt(t, box.state == model.Running, func(ctx context.Context, m *sandbox.Manager) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		_, err := m.Agent(ctx, model.Sandbox{Project: project, ID: box.id})
		return err
	}) {
		box.asleep = false
	}
}

// disrupt is what happens without a client's request.
func (w *world) disrupt(t *rapid.T) {
	kinds := []string{"restart", "crash", "machine dies", "machine dies in a crash", "saves fail", "restores fail"}
	switch kind := rapid.SampledFrom(kinds).Draw(t, "kind"); kind {
	case "restart":
		w.restart(func(box *expected) { box.content = box.saved(false) })
	case "saves fail":
		defer w.Fake.Fail(fake.SaveMemory, errInjected)()
		w.restart(func(box *expected) { box.content = box.saved(true) })
	case "restores fail":
		defer w.Fake.Fail(fake.Restore, errInjected)()
		w.restart(func(box *expected) {
			box.content = box.saved(false)
			if box.memory != "" {
				box.state = model.Paused
			}
		})
	case "crash":
		w.Crash()
	default:
		box := w.pick(t)
		if box.state != model.Running || box.asleep {
			return
		}
		dying := w.Machine(box.id)
		if kind == "machine dies in a crash" {
			w.Abort()
			defer w.Start()
		}
		dying.Kill("its kernel panicked")
		box.state = ""
	}
}

func (w *world) restart(changeRunning func(*expected)) {
	w.Restart()
	settle()
	for _, box := range w.sandboxes {
		if box.state == model.Running && !box.asleep {
			changeRunning(box)
		}
	}
}

// tolerance is more than any action but wait takes.
const tolerance = time.Second

// passDeadlines applies the deadlines that have come, and first waits for any that would come during the next action.
func (w *world) passDeadlines() {
	isImminent := func(box *expected) bool {
		return box.state == model.Running && time.Until(box.deadline).Abs() < 2*tolerance
	}
	settle()
	for slices.ContainsFunc(w.sandboxes, isImminent) {
		time.Sleep(tolerance)
	}
	for _, box := range w.sandboxes {
		switch {
		case box.state != model.Running || time.Now().Before(box.deadline):
		case box.autoPause:
			box.state, box.content = model.Paused, box.saved(false)
		default:
			box.state = ""
		}
	}
}

func (w *world) check(t *rapid.T) {
	w.passDeadlines()
	running, asleep := 0, 0
	for _, box := range w.sandboxes {
		record := w.Record(box.id)
		box.asleep = box.asleep && box.state == model.Running && (record.Asleep || !box.mayWake)
		box.mayWake = false
		want := box.state
		if box.asleep {
			want = model.Suspended
		}
		if record.State != want || record.Asleep != box.asleep ||
			w.Manager.IsRunning(box.id) != (box.state == model.Running) {
			t.Fatalf("%+v is %q, and its log has %v", box, record.State, w.Events(box.id))
		}
		switch snapshot := record.Spec.Snapshot; want {
		case model.Suspended:
			asleep++
			if !w.Snapshots.Has(snapshot.ID) || !snapshot.HasMemory() || record.EndAt.Sub(box.deadline).Abs() > tolerance {
				t.Fatalf("%+v is asleep in %+v until %s", box, snapshot, record.EndAt)
			}
		case model.Running:
			running++
			w.checkRunning(t, box, record)
		case model.Paused:
			if !w.Snapshots.Has(snapshot.ID) || snapshot.HasMemory() != (box.memory != "") {
				t.Fatalf("%+v is paused in %+v", box, snapshot)
			}
		}
	}
	active := slices.DeleteFunc(w.Fake.Machines(), func(m *fake.Machine) bool { return m.IsHalted() && m.Network() == nil })
	counted, err := w.DB.CountRunning(context.Background(), project, "")
	if len(active) != running || counted != running+asleep || err != nil {
		t.Fatalf("%d sandboxes run, on %d machines, and the database counts %d (%v)", running, len(active), counted, err)
	}
	if reserved, err := w.DB.ReservedSandboxes(context.Background()); len(reserved) > 0 || err != nil {
		t.Fatalf("quota is still reserved for %v (%v)", reserved, err)
	}
}

// checkRunning also gives the sandbox new content, so that any stale copy of it would show.
func (w *world) checkRunning(t *rapid.T, box *expected, record model.Sandbox) {
	on := w.Machine(box.id)
	file, _ := on.File(workFile)
	if got := (content{file, on.Memory()}); got != box.content || record.Spec.Runtime != box.runtime {
		t.Fatalf("%+v holds %+v, on %s", box, got, record.Spec.Runtime)
	}
	if on.IsHalted() || on.Network() == nil || on.Env()["E2B_SANDBOX_ID"] != box.id {
		t.Fatalf("%+v has the network %v and the variables %v; halted: %v", box, on.Network(), on.Env(), on.IsHalted())
	}
	if record.EndAt.Sub(box.deadline).Abs() > tolerance {
		t.Fatalf("%+v ends at %s", box, record.EndAt)
	}
	w.writes++
	box.content = content{fmt.Sprint("file ", w.writes), fmt.Sprint("memory ", w.writes)}
	on.WriteFile(workFile, box.file)
	on.SetMemory(box.memory)
	on.SetDaemon(true)
}
