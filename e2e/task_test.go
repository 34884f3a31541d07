package e2e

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
	"cubby/internal/proto/rest"
)

func TestTasks(t *testing.T) {
	server := harness.Start(t, harness.Options{Flags: []string{"--task-storage-mb", "8"}})
	for name, test := range harness.InOrder(map[string]func(taskUser){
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
		t.Run(name, func(t *testing.T) { test(taskUser{t, server}) })
	}
}

func taskFilesAndArtifacts(u taskUser) {
	queued := u.submit(harness.JSON{
		"command":   `mkdir -p out/deep; cp in/data.bin 'out/deep/a b?%€.bin'; echo "{\"who\": \"$WHO\", \"n\": 1}" >result.json; cat note; echo $CUBBY_TASK_ID`,
		"files":     []harness.JSON{{"path": "in/data.bin", "content": "AP8K", "encoding": "base64"}, {"path": "note", "content": "hi "}},
		"envs":      harness.JSON{"WHO": "me"},
		"artifacts": []string{"out/**/*.bin"},
		"expect":    []harness.JSON{{"artifact": "result.json", "json": harness.JSON{"who": "me"}}},
	})
	u.same(fmt.Sprint(queued.Status, " ", queued.Owner, " ", queued.Deadline.Sub(queued.CreatedAt).Round(time.Minute)), "queued key:admin 1h0m0s")
	task, output := u.ends(queued.ID, "succeeded")
	u.same(output, "hi "+task.ID+"\n")
	u.same([]any{task.SandboxID, *task.ExitCode, len(task.Artifacts), task.Artifacts[0].Path}, []any{queued.SandboxID, 0, 2, "out/deep/a b?%€.bin"})
	reply := u.answers(200, "", "GET", task.Artifacts[0].URL, nil)
	u.same([]string{string(reply.Body), reply.Header.Get("Content-Security-Policy")}, []string{"\x00\xff\n", "sandbox"})
	part, err := u.send("GET", task.Artifacts[1].URL, "", "Range", "bytes=2-4")
	u.same([]any{string(part.Body), err}, []any{"who", nil})
	u.answers(404, "has no artifact", "GET", "/api/tasks/"+task.ID+"/artifacts/note", nil)
	u.runs(harness.JSON{"command": `[ ! -e result.json ] && [ -z "$WHO" ]`}, "succeeded")
	u.answers(204, "", "DELETE", "/api/tasks/"+task.ID, nil)
	u.answers(404, "was not found", "GET", task.Artifacts[0].URL, nil)
}

func taskVerdicts(u taskUser) {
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
		if task, _ := u.runs(harness.JSON{"command": each.command, "files": old, "expect": expect}, each.want); each.reason != "" {
			u.blames(task, each.reason)
		}
	}
	failed, _ := u.runs(harness.JSON{"command": "echo why >log; exit 3", "artifacts": []string{"absent", "log"}, "retries": 2}, "command_failed")
	u.same([]int{*failed.ExitCode, failed.Attempt}, []int{3, 1})
	u.answers(200, "why", "GET", failed.Artifacts[0].URL, nil)
	u.runs(harness.JSON{"command": "true", "files": []harness.JSON{{"path": "a", "content": ""}, {"path": "a/b", "content": ""}}}, "setup_failed")
}

func taskEventsResume(u taskUser) {
	task := u.submit(harness.JSON{"command": `printf '\xe2'; sleep .2; printf '\x82\xac'; seq 400000; printf '\xff\0\xe2' >&2`})
	all := u.events(task.ID, "")
	u.same(statusesIn(all), "queued running succeeded")
	u.same(outputIn(all, "stdout"), "€"+numberLines(1, 400000))
	u.same(outputIn(all, "stderr"), "\xff\x00\xe2")
	for i, event := range all {
		if event.ID != int64(i+1) || event.Type == "stdout" && event.Encoding != "text" {
			u.Fatalf("event %d has the id %d, and is %s", i+1, event.ID, event.Encoding)
		}
	}
	for _, after := range []int{1, len(all) / 2, len(all) - 1} {
		reply, err := u.send("GET", task.EventsURL+"?after=0", "", "Last-Event-ID", strconv.Itoa(after))
		u.same(err, nil)
		for _, resumed := range [][]rest.TaskEvent{u.parseEvents(reply), u.events(task.ID, "?after="+strconv.Itoa(after))} {
			u.same([]any{resumed[0].ID, len(resumed), outputIn(resumed, "stdout")}, []any{after + 1, len(all) - after, outputIn(all[after:], "stdout")})
		}
	}
	u.answers(204, "", "GET", fmt.Sprint(task.EventsURL, "?after=", len(all)), nil)
	u.answers(400, "has no event", "GET", fmt.Sprint(task.EventsURL, "?after=", len(all)+1), nil)
}

func taskLimits(u taskUser) {
	u.runs(harness.JSON{"command": "yes"}, "output_too_large")
	task, _ := u.runs(harness.JSON{"command": "head -c 5M /dev/zero | tee a >b", "artifacts": []string{"a", "b"}}, "artifacts_too_large")
	u.same(len(task.Artifacts), 1)
}

func taskIdempotency(u taskUser) {
	ids := make([]string, 8)
	var calls sync.WaitGroup
	for i := range ids {
		calls.Go(func() {
			var task rest.Task
			reply, err := u.send("POST", "/api/tasks", `{"command": "true"}`, "Idempotency-Key", "once")
			if err != nil || reply.Status != 201 || json.Unmarshal(reply.Body, &task) != nil {
				u.Errorf("got %s, %v", reply, err)
			}
			ids[i] = task.ID
		})
	}
	calls.Wait()
	u.same(len(slices.Compact(ids)), 1)
	u.ends(ids[0], "succeeded")
	reply, _ := u.send("POST", "/api/tasks", `{"command": "false"}`, "Idempotency-Key", "once")
	u.same(reply.Status, 409)
}

func taskInterruptions(u taskUser) {
	body := harness.JSON{"command": "echo half >work; echo begun; setsid sleep 300 & sleep 300; true", "artifacts": []string{"work"}, "retries": 1, "retryOn": "any_failure"}
	id := u.submit(body).ID
	u.prints(id, "begun")
	u.answers(409, "cancel it first", "DELETE", "/api/tasks/"+id, nil)
	u.answers(409, "only once it has ended", "GET", "/api/tasks/"+id+"/artifacts/work", nil)
	u.same(u.cancel(id).Status, "cancelled")
	task, _ := u.ends(id, "cancelled")
	u.answers(200, "half", "GET", task.Artifacts[0].URL, nil)
	u.same(u.cancel(id).EndedAt, task.EndedAt)

	body["deadline"] = time.Now().Add(2 * time.Second)
	task, _ = u.runs(body, "timed_out")
	u.same([]any{task.Attempt, task.EndedAt.Before(task.Deadline)}, []any{1, false})
	// These meet their task in whatever phase it is.
	for delay := range 6 {
		id := u.submit(harness.JSON{"command": "sleep 300"}).ID
		time.Sleep(time.Duration(delay*delay) * 4 * time.Millisecond)
		u.cancel(id)
		u.ends(id, "cancelled")
	}
}

func taskRetries(u taskUser) {
	command := `echo attempt $CUBBY_TASK_ATTEMPT; [ ! -e mark ] && touch mark && [ $CUBBY_TASK_ATTEMPT = 2 ] || sleep 300`
	for retries, want := range []string{"sandbox_lost", "succeeded"} {
		first := u.submit(harness.JSON{"command": command, "retries": retries})
		u.prints(first.ID, "attempt 1")
		u.answers(204, "", "DELETE", "/sandboxes/"+first.SandboxID, nil)
		task, output := u.ends(first.ID, want)
		if retries == 0 {
			u.blames(task, "Killed")
			continue
		}
		u.same([]any{output, task.SandboxID == first.SandboxID}, []any{"attempt 1\nattempt 2\n", false})
		u.same(statusesIn(u.events(task.ID, "")), "queued running queued running succeeded")
	}
	task, _ := u.runs(harness.JSON{"command": "[ $CUBBY_TASK_ATTEMPT = 3 ]", "retries": 5, "retryOn": "any_failure"}, "succeeded")
	u.same(task.Attempt, 3)
}

func taskPausedByUser(u taskUser) {
	task := u.submit(harness.JSON{"command": "echo before; " + awaitGo + "; echo after"})
	u.prints(task.ID, "before")
	u.server.Call(u.T, "POST", "/sandboxes/"+task.SandboxID+"/pause", nil, nil)
	u.server.Connect(u.T, task.SandboxID)
	u.proceed(task.ID)
	_, output := u.ends(task.ID, "succeeded")
	u.same(output, "before\nafter\n")
}

func taskSessions(u taskUser) {
	step := func(command string) harness.JSON { return harness.JSON{"session": "chat", "command": command} }
	opening := step("echo 1 >>turns; echo begun; " + awaitGo)
	opening["size"] = "small"
	first := u.submit(opening)
	dropped, second, third := u.submit(step("echo x >>turns")), u.submit(step("echo 2 >>turns")), u.submit(step("cat turns"))
	u.prints(first.ID, "begun")
	u.same(u.get(second.ID).WaitingFor, "an earlier task of its session")
	u.cancel(dropped.ID)
	u.same(u.stateOf(first.SandboxID), "running")
	u.answers(409, "unfinished tasks", "DELETE", "/api/tasks/sessions/chat", nil)
	u.answers(409, "different choice of size", "POST", "/api/tasks", harness.JSON{"session": "chat", "command": "true", "size": "medium"})
	u.proceed(first.ID)
	last, output := u.ends(third.ID, "succeeded")
	u.same([]any{output, last.SandboxID, last.Resumed, u.get(first.ID).Resumed}, []any{"1\n2\n", first.SandboxID, true, false})
	u.same(u.stateOf(first.SandboxID), "paused")

	leftOver := step("true")
	leftOver["artifacts"] = []string{"turns"}
	u.runs(leftOver, "artifact_missing")
	u.answers(204, "", "DELETE", "/sandboxes/"+first.SandboxID, nil)
	fresh, _ := u.runs(step("[ ! -e turns ]"), "succeeded")
	u.same([]bool{fresh.Resumed, fresh.SandboxID == first.SandboxID}, []bool{false, false})
	u.answers(204, "", "DELETE", "/api/tasks/sessions/chat", nil)
	u.answers(404, "", "GET", "/sandboxes/"+fresh.SandboxID, nil)
	var listed []rest.Task
	u.server.Call(u.T, "GET", "/api/tasks?session=chat&status=failed,cancelled", nil, &listed)
	u.same([]any{len(listed), listed[1].ID}, []any{2, dropped.ID})
}

func taskSessionCancel(u taskUser) {
	task := u.submit(harness.JSON{"session": "cut", "command": "echo kept >work; (setsid sleep 300 &); echo begun; sleep 300"})
	u.prints(task.ID, "begun")
	u.cancel(task.ID)
	u.same(u.stateOf(task.SandboxID), "paused")
	_, output := u.runs(harness.JSON{"session": "cut", "command": "cat work; ! grep -x sleep /proc/*/comm"}, "succeeded")
	u.same(output, "kept\n")

	task = u.submit(harness.JSON{"session": "cut", "command": "echo too >>work; echo begun; sleep 300"})
	u.prints(task.ID, "begun")
	u.server.Call(u.T, "POST", "/sandboxes/"+task.SandboxID+"/pause", nil, nil)
	u.cancel(task.ID)
	_, output = u.runs(harness.JSON{"session": "cut", "command": "cat work; ! grep -x sleep /proc/*/comm"}, "succeeded")
	u.same(output, "kept\ntoo\n")
}

func taskRefusals(u taskUser) {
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
		u.answers(400, reason, "POST", "/api/tasks", fields)
	}
	u.answers(404, "nothing", "POST", "/api/tasks", harness.JSON{"command": "true", "template": "nothing"})
	u.answers(400, "must be one of", "GET", "/api/tasks?status=done", nil)
}

func taskCommandLine(u taskUser) {
	user := newCLIUser(u.T, u.server)
	user.here(`mkdir -p in/deep; printf 'a\r\n\xff' >in/deep/data`)
	user.prints("it's $HOME *", "task", "run", "echo", "it's", "$HOME", "*")
	user.ok("task", "run", "--put", "in", "-a", "out", "--expect", `r.json={"a": [1]}`, "-o", "got", "-c", `cp -r in out; echo '{"a":[1]}' >r.json`)
	user.holds("got/out/deep/data", "a\r\n\xff")
	user.exits(7, "oops", "task", "run", "-c", "echo oops >&2; exit 7")
	user.exits(125, "no file matches", "task", "run", "-a", "absent", "true")
	user.exits(124, "deadline", "task", "run", "--timeout", "200ms", "sleep", "300")
	user.exits(125, "is not JSON", "task", "run", "--expect", "r.json={a}", "true")

	// A follower that dies cancels nothing.
	id := user.here(`mkfifo pipe; "$CUBBY" task run -c 'echo $CUBBY_TASK_ID; echo one >file; sleep 300' -a file >pipe 2>/dev/null & head -1 pipe; kill -9 $!`)
	user.mentions(id, "task", "list", "--status", "running")
	user.prints(id, "task", "logs", id)
	user.ok("task", "cancel", id)
	user.prints(id, "task", "logs", "-f", id)
	user.mentions(`"status":"cancelled"`, "task", "logs", "--json", id)
	user.mentions("cancelled", "task", "get", id, "-o", "later")
	user.holds("later/file", "one\n")
	user.ok("task", "delete", id)
	user.exits(1, "was not found", "task", "get", id)
}
