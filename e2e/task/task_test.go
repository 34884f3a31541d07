package task

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

func TestTasks(t *testing.T) {
	server := harness.Start(t, harness.Options{Flags: []string{"--task-storage-mb", "8"}})
	for name, test := range harness.InOrder(map[string]func(users.Tasks){
		"files go in and artifacts come out":         taskFilesAndArtifacts,
		"only what this run wrote counts":            taskVerdicts,
		"events resume from any point":               taskEventsResume,
		"limits on storage fail the task":            taskLimits,
		"a key makes one task":                       taskIdempotency,
		"cancels and deadlines leave no machine":     taskInterruptions,
		"a lost sandbox is told of or retried":       taskRetries,
		"a pause by a user only delays":              taskPausedByUser,
		"a session keeps its sandbox between tasks":  taskSessions,
		"a session survives a cancel, without procs": taskSessionCancel,
		"bad requests are refused":                   taskRefusals,
		"the command line":                           taskCommandLine,
	}) {
		t.Run(name, func(t *testing.T) { test(users.NewTasks(t, server)) })
	}
}

func taskFilesAndArtifacts(u users.Tasks) {
	queued := u.Submit(harness.JSON{
		"command": `mkdir -p out/deep; cp in/data.bin 'out/deep/a b?%€.bin'; ` +
			`echo "{\"who\": \"$WHO\", \"n\": 1}" >result.json; cat note; echo $CUBBY_TASK_ID`,
		"files": []harness.JSON{
			{"path": "in/data.bin", "content": "AP8K", "encoding": "base64"}, {"path": "note", "content": "hi "},
		},
		"envs":      harness.JSON{"WHO": "me"},
		"artifacts": []string{"out/**/*.bin"},
		"expect":    []harness.JSON{{"artifact": "result.json", "json": harness.JSON{"who": "me"}}},
	})
	u.Same(fmt.Sprint(queued.Status, " ", queued.Owner, " ", queued.Deadline.Sub(queued.CreatedAt).Round(time.Minute)),
		"queued key:admin 1h0m0s")
	task, output := u.Ends(queued.ID, "succeeded")
	u.Same(output, "hi "+task.ID+"\n")
	u.Same([]any{task.SandboxID, *task.ExitCode, len(task.Artifacts), task.Artifacts[0].Path},
		[]any{queued.SandboxID, 0, 2, "out/deep/a b?%€.bin"})
	reply := u.Replies(200, "", "GET", task.Artifacts[0].URL, nil)
	u.Same([]string{string(reply.Body), reply.Header.Get("Content-Security-Policy")}, []string{"\x00\xff\n", "sandbox"})
	part, err := u.Send("GET", task.Artifacts[1].URL, "", "Range", "bytes=2-4")
	u.Same([]any{string(part.Body), err}, []any{"who", nil})
	u.Replies(404, "has no artifact", "GET", "/api/tasks/"+task.ID+"/artifacts/note", nil)
	u.Runs(harness.JSON{"command": `[ ! -e result.json ] && [ -z "$WHO" ]`}, "succeeded")
	u.Replies(204, "", "DELETE", "/api/tasks/"+task.ID, nil)
	u.Replies(404, "was not found", "GET", task.Artifacts[0].URL, nil)
}

func taskVerdicts(u users.Tasks) {
	old := []harness.JSON{{"path": "r.json", "content": `{"ok":true}`}}
	expect := []harness.JSON{{"artifact": "r.json", "json": harness.JSON{"ok": true}}}
	for _, each := range []struct{ command, want, reason string }{
		{`echo -n '{"ok":true}' >r.json`, "succeeded", ""},
		{"true", "artifact_missing", "there before the command"},
		{"rm r.json", "artifact_missing", "no file matches"},
		{"rm r.json; mkfifo r.json", "artifact_missing", "no file matches"},
		{"echo >r.json; chmod 0 r.json", "failed", "r.json"},
		{`echo '{"ok":false}' >r.json`, "artifact_mismatch", "$.ok is false, not true"},
		{"echo done >r.json", "artifact_mismatch", "not JSON"},
		{"kill -9 $$", "command_failed", "killed"},
	} {
		task, _ := u.Runs(harness.JSON{"command": each.command, "files": old, "expect": expect}, each.want)
		if each.reason != "" {
			u.Blames(task, each.reason)
		}
	}
	failed, _ := u.Runs(harness.JSON{
		"command": "echo why >log; exit 3", "artifacts": []string{"absent", "log"}, "retries": 2,
	}, "command_failed")
	u.Same([]int{*failed.ExitCode, failed.Attempt}, []int{3, 1})
	u.Replies(200, "why", "GET", failed.Artifacts[0].URL, nil)
	u.Runs(harness.JSON{
		"command": "true", "files": []harness.JSON{{"path": "a", "content": ""}, {"path": "a/b", "content": ""}},
	}, "setup_failed")
}

func taskEventsResume(u users.Tasks) {
	task := u.Submit(harness.JSON{"command": `printf '\xe2'; sleep .2; printf '\x82\xac'; seq 400000; printf '\xff\0\xe2' >&2`})
	all := u.Events(task.ID, "")
	u.Same(statusesIn(all), "queued running succeeded")
	u.Same(users.OutputIn(all, "stdout"), "€"+users.NumberLines(1, 400000))
	u.Same(users.OutputIn(all, "stderr"), "\xff\x00\xe2")
	for i, event := range all {
		if event.ID != int64(i+1) || event.Type == "stdout" && event.Encoding != "text" {
			u.Fatalf("event %d has the id %d, and is %s", i+1, event.ID, event.Encoding)
		}
	}
	for _, after := range []int{1, len(all) / 2, len(all) - 1} {
		reply, err := u.Send("GET", task.EventsURL+"?after=0", "", "Last-Event-ID", strconv.Itoa(after))
		u.Same(err, nil)
		for _, resumed := range [][]rest.TaskEvent{u.ParseEvents(reply), u.Events(task.ID, "?after="+strconv.Itoa(after))} {
			u.Same([]any{resumed[0].ID, len(resumed), users.OutputIn(resumed, "stdout")}, []any{
				after + 1, len(all) - after, users.OutputIn(all[after:], "stdout"),
			})
		}
	}
	u.Replies(204, "", "GET", fmt.Sprint(task.EventsURL, "?after=", len(all)), nil)
	u.Replies(400, "has no event", "GET", fmt.Sprint(task.EventsURL, "?after=", len(all)+1), nil)
}

func taskLimits(u users.Tasks) {
	u.Runs(harness.JSON{"command": "yes"}, "output_too_large")
	task, _ := u.Runs(harness.JSON{
		"command": "head -c 5M /dev/zero | tee a >b", "artifacts": []string{"a", "b"},
	}, "artifacts_too_large")
	u.Same(len(task.Artifacts), 1)
}

func taskIdempotency(u users.Tasks) {
	ids := make([]string, 8)
	var calls sync.WaitGroup
	for i := range ids {
		calls.Go(func() {
			var task rest.Task
			reply, err := u.Send("POST", "/api/tasks", `{"command": "true"}`, "Idempotency-Key", "once")
			if err != nil || reply.Status != 201 || json.Unmarshal(reply.Body, &task) != nil {
				u.Errorf("got %s, %v", reply, err)
			}
			ids[i] = task.ID
		})
	}
	calls.Wait()
	u.Same(len(slices.Compact(ids)), 1)
	u.Ends(ids[0], "succeeded")
	reply, _ := u.Send("POST", "/api/tasks", `{"command": "false"}`, "Idempotency-Key", "once")
	u.Same(reply.Status, 409)
}

func taskInterruptions(u users.Tasks) {
	body := harness.JSON{
		"command": "echo half >work; echo begun; setsid sleep 300 & sleep 300; true", "artifacts": []string{"work"},
		"retries": 1, "retryOn": "any_failure",
	}
	id := u.Submit(body).ID
	u.Prints(id, "begun")
	u.Replies(409, "cancel it first", "DELETE", "/api/tasks/"+id, nil)
	u.Replies(409, "only once it has ended", "GET", "/api/tasks/"+id+"/artifacts/work", nil)
	u.Same(u.Cancel(id).Status, "cancelled")
	task, _ := u.Ends(id, "cancelled")
	u.Replies(200, "half", "GET", task.Artifacts[0].URL, nil)
	u.Same(u.Cancel(id).EndedAt, task.EndedAt)

	body["deadline"] = time.Now().Add(2 * time.Second)
	task, _ = u.Runs(body, "timed_out")
	u.Same([]any{task.Attempt, task.EndedAt.Before(task.Deadline)}, []any{1, false})
	// These meet their task in whatever phase it is.
	for delay := range 6 {
		id := u.Submit(harness.JSON{"command": "sleep 300"}).ID
		time.Sleep(time.Duration(delay*delay) * 4 * time.Millisecond)
		u.Cancel(id)
		u.Ends(id, "cancelled")
	}
}

func taskRetries(u users.Tasks) {
	command := `echo attempt $CUBBY_TASK_ATTEMPT; [ ! -e mark ] && touch mark && [ $CUBBY_TASK_ATTEMPT = 2 ] || sleep 300`
	for retries, want := range []string{"sandbox_lost", "succeeded"} {
		first := u.Submit(harness.JSON{"command": command, "retries": retries})
		u.Prints(first.ID, "attempt 1")
		u.Replies(204, "", "DELETE", "/sandboxes/"+first.SandboxID, nil)
		task, output := u.Ends(first.ID, want)
		if retries == 0 {
			u.Blames(task, "Killed")
			continue
		}
		u.Same([]any{output, task.SandboxID == first.SandboxID}, []any{"attempt 1\nattempt 2\n", false})
		u.Same(statusesIn(u.Events(task.ID, "")), "queued running queued running succeeded")
	}
	task, _ := u.Runs(harness.JSON{"command": "[ $CUBBY_TASK_ATTEMPT = 3 ]", "retries": 5, "retryOn": "any_failure"}, "succeeded")
	u.Same(task.Attempt, 3)
}

func taskPausedByUser(u users.Tasks) {
	task := u.Submit(harness.JSON{"command": "echo before; " + users.AwaitGo + "; echo after"})
	u.Prints(task.ID, "before")
	u.Server.Call(u.T, "POST", "/sandboxes/"+task.SandboxID+"/pause", nil, nil)
	u.Server.Connect(u.T, task.SandboxID)
	u.Proceed(task.ID)
	_, output := u.Ends(task.ID, "succeeded")
	u.Same(output, "before\nafter\n")
}

func taskSessions(u users.Tasks) {
	step := func(command string) harness.JSON { return harness.JSON{"session": "chat", "command": command} }
	opening := step("echo 1 >>turns; echo begun; " + users.AwaitGo)
	opening["size"] = "small"
	first := u.Submit(opening)
	dropped, second, third := u.Submit(step("echo x >>turns")), u.Submit(step("echo 2 >>turns")), u.Submit(step("cat turns"))
	u.Prints(first.ID, "begun")
	u.Same(u.Get(second.ID).WaitingFor, "an earlier task of its session")
	u.Cancel(dropped.ID)
	u.Same(u.StateOf(first.SandboxID), "running")
	u.Replies(409, "unfinished tasks", "DELETE", "/api/tasks/sessions/chat", nil)
	u.Replies(409, "different choice of size", "POST", "/api/tasks",
		harness.JSON{"session": "chat", "command": "true", "size": "medium"})
	u.Proceed(first.ID)
	last, output := u.Ends(third.ID, "succeeded")
	u.Same([]any{output, last.SandboxID, last.Resumed, u.Get(first.ID).Resumed}, []any{"1\n2\n", first.SandboxID, true, false})
	u.Same(u.StateOf(first.SandboxID), "paused")

	leftOver := step("true")
	leftOver["artifacts"] = []string{"turns"}
	u.Runs(leftOver, "artifact_missing")
	u.Replies(204, "", "DELETE", "/sandboxes/"+first.SandboxID, nil)
	fresh, _ := u.Runs(step("[ ! -e turns ]"), "succeeded")
	u.Same([]bool{fresh.Resumed, fresh.SandboxID == first.SandboxID}, []bool{false, false})
	u.Replies(204, "", "DELETE", "/api/tasks/sessions/chat", nil)
	u.Replies(404, "", "GET", "/sandboxes/"+fresh.SandboxID, nil)
	var listed []rest.Task
	u.Server.Call(u.T, "GET", "/api/tasks?session=chat&status=failed,cancelled", nil, &listed)
	u.Same([]any{len(listed), listed[1].ID}, []any{2, dropped.ID})
}

func taskSessionCancel(u users.Tasks) {
	task := u.Submit(harness.JSON{"session": "cut", "command": "echo kept >work; (setsid sleep 300 &); echo begun; sleep 300"})
	u.Prints(task.ID, "begun")
	u.Cancel(task.ID)
	u.Same(u.StateOf(task.SandboxID), "paused")
	_, output := u.Runs(harness.JSON{"session": "cut", "command": "cat work; ! grep -x sleep /proc/*/comm"}, "succeeded")
	u.Same(output, "kept\n")

	task = u.Submit(harness.JSON{"session": "cut", "command": "echo too >>work; echo begun; sleep 300"})
	u.Prints(task.ID, "begun")
	u.Server.Call(u.T, "POST", "/sandboxes/"+task.SandboxID+"/pause", nil, nil)
	u.Cancel(task.ID)
	_, output = u.Runs(harness.JSON{"session": "cut", "command": "cat work; ! grep -x sleep /proc/*/comm"}, "succeeded")
	u.Same(output, "kept\ntoo\n")
}

func taskRefusals(u users.Tasks) {
	for reason, fields := range harness.InOrder(map[string]harness.JSON{
		"command is missing":            {"command": " "},
		"put a long one in a file":      {"command": strings.Repeat("x", 200_000)},
		"does not support the field":    {"env": harness.JSON{}},
		"not both":                      {"timeoutMs": 1000, "deadline": time.Now().Add(time.Hour)},
		"must lie in the future":        {"deadline": time.Now().Add(-time.Hour)},
		"which is 24h":                  {"timeoutMs": int64(1) << 62},
		"within the working directory":  {"artifacts": []string{"../x"}},
		"json that is expected":         {"expect": []harness.JSON{{"artifact": "a"}}},
		"must be from 0 to 10":          {"retries": 11},
		"retryOn needs retries":         {"retryOn": "any_failure"},
		"cannot name a session":         {"session": "a/b"},
		"memoryMB is 1":                 {"memoryMB": 1},
		"holds credentials":             {"git": harness.JSON{"url": "https://me:secret@git.test/a"}},
		"cannot name a branch":          {"git": harness.JSON{"url": "https://git.test/a", "ref": "--help"}},
		"secret must be whsec_":         {"webhook": harness.JSON{"url": "https://hook.test", "secret": "short"}},
		"nokey":                         {"secrets": []harness.JSON{{"name": "nokey"}}},
		"cannot be the name of a varia": {"envs": harness.JSON{"A=": ""}},
	}) {
		if fields["command"] == nil {
			fields["command"] = "true"
		}
		u.Replies(400, reason, "POST", "/api/tasks", fields)
	}
	u.Replies(404, "nothing", "POST", "/api/tasks", harness.JSON{"command": "true", "template": "nothing"})
	u.Replies(400, "must be one of", "GET", "/api/tasks?status=done", nil)
}

func taskCommandLine(u users.Tasks) {
	user := users.NewCLI(u.T, u.Server)
	user.Here(`mkdir -p in/deep; printf 'a\r\n\xff' >in/deep/data`)
	user.Prints("it's $HOME *", "task", "run", "echo", "it's", "$HOME", "*")
	user.OK("task", "run", "--put", "in", "-a", "out", "--expect", `r.json={"a": [1]}`, "-o", "got", "-c",
		`cp -r in out; echo '{"a":[1]}' >r.json`)
	user.Holds("got/out/deep/data", "a\r\n\xff")
	user.Exits(7, "oops", "task", "run", "-c", "echo oops >&2; exit 7")
	user.Exits(125, "no file matches", "task", "run", "-a", "absent", "true")
	user.Exits(124, "deadline", "task", "run", "--timeout", "200ms", "sleep", "300")
	user.Exits(125, "is not JSON", "task", "run", "--expect", "r.json={a}", "true")

	// A follower that dies cancels nothing.
	id := user.Here(`mkfifo pipe; "$CUBBY" task run -c 'echo $CUBBY_TASK_ID; echo one >file; ` +
		`sleep 300' -a file >pipe 2>/dev/null & head -1 pipe; kill -9 $!`)
	user.Mentions(id, "task", "list", "--status", "running")
	user.Prints(id, "task", "logs", id)
	user.OK("task", "cancel", id)
	user.Prints(id, "task", "logs", "-f", id)
	user.Mentions(`"status":"cancelled"`, "task", "logs", "--json", id)
	user.Mentions("cancelled", "task", "get", id, "-o", "later")
	user.Holds("later/file", "one\n")
	user.OK("task", "delete", id)
	user.Exits(1, "was not found", "task", "get", id)
}
