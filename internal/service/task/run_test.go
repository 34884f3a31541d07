package task

import (
	"cmp"
	"errors"
	"io"
	"path"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/command"
	"cubby/internal/service/policy/policytest"
	"cubby/internal/service/project"
	"cubby/internal/service/servicetest"
	"cubby/internal/storage/blob"
	"cubby/internal/util/apierr"
)

var admin = project.Caller{Key: model.Key{Project: servicetest.Project, Name: "admin", Admin: true}}

// fixture is a task service on the fake runtime.
type fixture struct {
	*servicetest.Server
	t     *testing.T
	tasks *Service
	blobs *blob.Folder
}

func withFixture(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Server: servicetest.New(t), t: t}
		f.must(f.DB.PutKey(t.Context(), admin.Key, "hash"))
		var err error
		f.blobs, err = blob.OpenFolder(t.TempDir())
		f.must(err)
		f.startTasks()
		t.Cleanup(func() { f.must(errors.Join(f.tasks.Close(), f.blobs.Close())) })
		test(t, f)
	})
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) startTasks() {
	profiles := policytest.New(f.Server, nil)
	var err error
	f.tasks, err = Start(f.t.Context(), Config{
		Store: f.DB, Blobs: f.blobs, Sandboxes: profiles, Profiles: profiles, IsLeader: func() bool { return true },
		MaxRunning: 4, Retention: time.Hour, MaxBytes: 1 << 20,
	})
	f.must(err)
	f.must(f.tasks.TakeOver(f.t.Context(), ""))
}

func (f *fixture) submit(body rest.NewTask) string {
	f.t.Helper()
	task, err := f.tasks.Submit(f.t.Context(), admin, body, "", "")
	f.must(err)
	return task.ID
}

// startRunning submits a task, and returns it once its command has started.
func (f *fixture) startRunning(body rest.NewTask) rest.Task {
	f.t.Helper()
	id := f.submit(body)
	time.Sleep(time.Second)
	task, err := f.tasks.Get(f.t.Context(), admin, id)
	if err != nil || task.Status != rest.TaskStatusRunning {
		f.t.Fatalf("the task is %s: %v", task.Status, err)
	}
	return task
}

// await follows a task's events to the end, checks its status and error code, and returns it with its output.
func (f *fixture) await(id, status, code string) (_ rest.Task, output string) {
	f.t.Helper()
	ctx := f.t.Context()
	cursor, err := f.tasks.Events(ctx, admin, id, 0)
	f.must(err)
	for !cursor.Done() {
		f.must(cursor.Wait(ctx, time.Minute))
		f.must(cursor.Read(ctx, func(event rest.TaskEvent) error {
			output += event.Data
			return nil
		}))
	}
	task, err := f.tasks.Get(ctx, admin, id)
	f.must(err)
	if failure := cmp.Or(task.Error, new(rest.TaskError)); string(task.Status) != status || failure.Code != code {
		f.t.Fatalf("the task is %s with %+v, not %s with %q", task.Status, failure, status, code)
	}
	if task.Session == "" && f.Record(task.SandboxID).ID != "" {
		f.t.Error("the sandbox has outlived its task")
	}
	return task, output
}

func (f *fixture) artifact(id, name string) string {
	f.t.Helper()
	_, file, err := f.tasks.Artifact(f.t.Context(), admin, id, name)
	f.must(err)
	defer file.Close()
	content, err := io.ReadAll(file)
	f.must(err)
	return string(content)
}

func TestATaskStoresItsOutputAndArtifactsUntilItIsDeleted(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.Fake.ScriptFunc("compile", func(p fake.Process) fake.Command {
			input, _ := p.Machine.File(path.Join(p.Dir, "in.txt"))
			return fake.Command{Stdout: input, Stderr: p.Env["WHO"], Files: map[string]string{"out.json": `{"a":1,"b":2}`}}
		})
		id := f.submit(rest.NewTask{
			Command: "compile", Envs: map[string]string{"WHO": "world"},
			Files:  []rest.ExecuteFile{{Path: "in.txt", Content: "hello "}},
			Expect: []rest.TaskExpectation{{Artifact: "out.json", JSON: []byte(`{"a":1}`)}},
		})
		task, output := f.await(id, succeeded, "")
		if output != "hello world" || *task.ExitCode != 0 || f.artifact(id, "out.json") != `{"a":1,"b":2}` {
			t.Errorf("got %q and %+v", output, task)
		}
		f.must(f.tasks.Delete(t.Context(), admin, id))
		if _, err := f.tasks.Get(t.Context(), admin, id); !apierr.Is(err, apierr.NotFound) {
			t.Errorf("a deleted task: %v", err)
		}
	})
}

func TestATaskSaysWhyItFailed(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.Fake.Script("broken", fake.Command{Exit: 3})
		f.Fake.Script("compile", fake.Command{Files: map[string]string{"out.json": "2"}})
		f.Fake.Script("git clone", fake.Command{Exit: 128})
		expect := []rest.TaskExpectation{{Artifact: "out.json", JSON: []byte("1")}}
		input := []rest.ExecuteFile{{Path: "old.txt"}}
		for _, each := range []struct {
			code string
			body rest.NewTask
		}{
			{commandFailed, rest.NewTask{Command: "broken", Retries: 2}},
			{artifactMissing, rest.NewTask{Command: "compile", Artifacts: []string{"other.json"}}},
			{artifactMissing, rest.NewTask{Command: "compile", Files: input, Artifacts: []string{"old.txt"}}},
			{artifactMismatch, rest.NewTask{Command: "compile", Expect: expect}},
			{setupFailed, rest.NewTask{Command: "compile", Git: &rest.TaskGit{URL: "https://git.test/repo"}}},
		} {
			if task, _ := f.await(f.submit(each.body), failed, each.code); task.Attempt != 1 {
				t.Errorf("%s was retried", each.code)
			}
		}
	})
}

func TestAFailedCommandIsRetriedInANewSandbox(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.Fake.ScriptFunc("flaky", func(p fake.Process) fake.Command {
			attempt, _ := strconv.Atoi(p.Env["CUBBY_TASK_ATTEMPT"])
			return fake.Command{Stdout: strconv.Itoa(attempt), Exit: 2 - attempt}
		})
		task, output := f.await(f.submit(rest.NewTask{Command: "flaky", Retries: 3, RetryOn: "any_failure"}), succeeded, "")
		if ran := f.Fake.Ran("flaky"); task.Attempt != 2 || output != "12" || ran[0].Machine == ran[1].Machine {
			t.Errorf("got %q in %d attempts", output, task.Attempt)
		}
	})
}

func TestAStoppedTaskKeepsItsPartialResults(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.Fake.Script("serve", fake.Command{Stdout: "up", Files: map[string]string{"log": "so far"}, Blocks: true})
		body := rest.NewTask{Command: "serve", Artifacts: []string{"log"}, TimeoutMs: new(int64(5000))}
		unwanted, slow := f.startRunning(body), f.startRunning(body)
		if err := f.tasks.Delete(t.Context(), admin, unwanted.ID); !apierr.Is(err, apierr.Conflict) {
			t.Errorf("deleting a running task: %v", err)
		}
		_, err := f.tasks.Cancel(t.Context(), admin, unwanted.ID)
		f.must(err)
		for id, status := range map[string]string{unwanted.ID: cancelled, slow.ID: timedOut} {
			if _, output := f.await(id, status, status); output != "up" || f.artifact(id, "log") != "so far" {
				t.Errorf("the %s task printed %q", status, output)
			}
		}
	})
}

func TestALostSandboxFailsTheAttempt(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.Fake.Script("work", fake.Command{Duration: 5 * time.Second})
		once := f.startRunning(rest.NewTask{Command: "work"})
		retried := f.startRunning(rest.NewTask{Command: "work", Retries: 1})
		f.Machine(once.SandboxID).Kill("crashed")
		f.Machine(retried.SandboxID).Kill("crashed")
		f.await(once.ID, failed, sandboxLost)
		if task, _ := f.await(retried.ID, succeeded, ""); task.Attempt != 2 || task.SandboxID == retried.SandboxID {
			t.Errorf("got %+v", task)
		}
	})
}

func TestTheTasksOfASessionShareASandboxInOrder(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		f.Fake.Script("produce", fake.Command{Files: map[string]string{"note": "kept"}, Duration: 2 * time.Second})
		f.Fake.ScriptFunc("consume", func(p fake.Process) fake.Command {
			note, _ := p.Machine.File(path.Join(p.Dir, "note"))
			return fake.Command{Stdout: note}
		})
		first := f.startRunning(rest.NewTask{Command: "produce", Session: "chat"})
		id := f.submit(rest.NewTask{Command: "consume", Session: "chat"})
		_, err := f.tasks.Submit(ctx, admin, rest.NewTask{Command: "consume", Session: "chat", Template: "other"}, "", "")
		if apierr.CodeOf(err) != "session_mismatch" {
			t.Errorf("another template: %v", err)
		}
		if err := f.tasks.EndSession(ctx, admin, "chat"); !apierr.Is(err, apierr.Conflict) {
			t.Errorf("ending a busy session: %v", err)
		}
		second, output := f.await(id, succeeded, "")
		if output != "kept" || !second.Resumed || second.SandboxID != first.SandboxID {
			t.Errorf("got %q and %+v", output, second)
		}
		if state := f.Record(first.SandboxID).State; state != model.Paused {
			t.Errorf("between tasks the sandbox is %q", state)
		}
		f.must(f.tasks.EndSession(ctx, admin, "chat"))
		if f.Record(first.SandboxID).ID != "" {
			t.Error("the sandbox has outlived its session")
		}
	})
}

func TestATaskRunsOnceAcrossARestart(t *testing.T) {
	for name, restart := range map[string]func(*fixture){"stop": (*fixture).Restart, "crash": (*fixture).Crash} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(t *testing.T, f *fixture) {
				f.Fake.Script("work", fake.Command{Stdout: "first ", Duration: 5 * time.Second, LastStdout: "last"})
				task := f.startRunning(rest.NewTask{Command: "work"})
				f.must(f.tasks.Close())
				_, err := f.tasks.Submit(t.Context(), admin, rest.NewTask{Command: "late"}, "", "")
				if !apierr.Is(err, apierr.Unavailable) {
					t.Errorf("submitting to a closed service: %v", err)
				}
				restart(f)
				f.startTasks()
				if _, output := f.await(task.ID, succeeded, ""); output != "first last" || len(f.Fake.Ran("work")) != 1 {
					t.Errorf("got %q from %d runs", output, len(f.Fake.Ran("work")))
				}
			})
		})
	}
}

func TestSubmitRejectsBadRequestsAndDeduplicatesRepeats(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		ctx, body := t.Context(), rest.NewTask{Command: "work"}
		for _, bad := range []rest.NewTask{
			{}, {Command: "a\x00"}, {Command: strings.Repeat("a", command.MaxBytes+1)}, {Command: "a", Session: "-"},
		} {
			if _, err := f.tasks.Submit(ctx, admin, bad, "", ""); !apierr.Is(err, apierr.Invalid) {
				t.Errorf("%.20q in session %q: %v", bad.Command, bad.Session, err)
			}
		}
		first, err := f.tasks.Submit(ctx, admin, body, "key", "hash")
		f.must(err)
		if again, err := f.tasks.Submit(ctx, admin, body, "key", "hash"); err != nil || again.ID != first.ID {
			t.Errorf("a repeat got %s: %v", again.ID, err)
		}
		if _, err := f.tasks.Submit(ctx, admin, body, "key", "other"); apierr.CodeOf(err) != "idempotency_request_mismatch" {
			t.Errorf("another request with the key: %v", err)
		}
		f.await(first.ID, succeeded, "")
	})
}
