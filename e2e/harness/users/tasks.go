package users

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
)

// Tasks calls the routes of tasks as they are documented, without the Go client.
type Tasks struct {
	*testing.T
	Server *harness.Server
}

// NewTasks returns a user of the task routes who has the admin key.
func NewTasks(t *testing.T, server *harness.Server) Tasks { return Tasks{t, server} }

func (u Tasks) Submit(body harness.JSON) (task rest.Task) {
	u.Helper()
	u.Server.Call(u.T, "POST", "/api/tasks", body, &task)
	return task
}

func (u Tasks) Get(id string) (task rest.Task) {
	u.Helper()
	u.Server.Call(u.T, "GET", "/api/tasks/"+id, nil, &task)
	return task
}

func (u Tasks) Cancel(id string) (task rest.Task) {
	u.Helper()
	u.Server.Call(u.T, "POST", "/api/tasks/"+id+"/cancel", nil, &task)
	return task
}

// Replies requires a status, and a text in the body.
func (u Tasks) Replies(status int, text, method, path string, body any) harness.Reply {
	u.Helper()
	reply, err := u.Server.Try(method, path, body)
	if err != nil || reply.Status != status || !strings.Contains(string(reply.Body), text) {
		u.Fatalf("%s %s %.200v: want %d and %q, got %.500s, %v", method, path, body, status, text, reply, err)
	}
	return reply
}

// Send makes a request with one more header.
func (u Tasks) Send(method, path, body, header, value string) (harness.Reply, error) {
	request, err := http.NewRequestWithContext(u.Context(), method, u.Server.URL+path, strings.NewReader(body))
	if err != nil {
		return harness.Reply{}, err
	}
	request.Header.Set("X-API-Key", harness.APIKey)
	request.Header.Set(header, value)
	return u.Server.Send(request)
}

func (u Tasks) Events(id, query string) []rest.TaskEvent {
	u.Helper()
	return u.ParseEvents(u.Replies(200, "", "GET", "/api/tasks/"+id+"/events"+query, nil))
}

func (u Tasks) ParseEvents(reply harness.Reply) (events []rest.TaskEvent) {
	u.Helper()
	for block := range strings.SplitSeq(string(reply.Body), "\n\n") {
		if block == "" || block == ":" {
			continue
		}
		head, data, _ := strings.Cut(block, "\ndata: ")
		var event rest.TaskEvent
		if err := json.Unmarshal([]byte(data), &event); err != nil ||
			head != fmt.Sprintf("id: %d\nevent: %s", event.ID, event.Type) {
			u.Fatalf("%.200q is no event: %v", block, err)
		}
		events = append(events, event)
	}
	return events
}

// OutputIn joins the data of one stream's events.
func OutputIn(events []rest.TaskEvent, stream rest.TaskEventType) string {
	var output strings.Builder
	for _, event := range events {
		data := []byte(event.Data)
		if event.Encoding == "base64" {
			data, _ = base64.StdEncoding.DecodeString(event.Data)
		}
		if event.Type == stream {
			output.Write(data)
		}
	}
	return output.String()
}

// Ends waits for a task's end, requires its status or the code of its error, and returns its standard output.
func (u Tasks) Ends(id, want string) (rest.Task, string) {
	u.Helper()
	events := u.Events(id, "")
	task := u.Get(id)
	if got := string(task.Status); got != want && (task.Error == nil || task.Error.Code != want) {
		u.Fatalf("want %s, got %s: %+v\n%.2000s", want, got, task.Error, OutputIn(events, "stderr"))
	}
	if task.Session == "" && slices.Contains(u.Server.List(u.T), task.SandboxID) {
		u.Fatalf("task %s has ended, and its sandbox is left", id)
	}
	return task, OutputIn(events, "stdout")
}

// Runs submits a task, and then does what Ends does.
func (u Tasks) Runs(body harness.JSON, want string) (rest.Task, string) {
	u.Helper()
	return u.Ends(u.Submit(body).ID, want)
}

// Prints waits until a task has printed a text.
func (u Tasks) Prints(id, text string) {
	u.Helper()
	harness.Eventually(u.T, func() error {
		if output := OutputIn(u.Events(id, "?follow=false"), "stdout"); !strings.Contains(output, text) {
			return fmt.Errorf("the output is %.200q, without %q", output, text)
		}
		return nil
	})
}

// AwaitGo is shell text that waits until Proceed is called.
const AwaitGo = "until [ -e /tmp/go ]; do sleep 0.05; done"

// Proceed lets a task go on past AwaitGo.
func (u Tasks) Proceed(id string) {
	u.Helper()
	// The response may be lost, since the task's end takes the sandbox with it.
	u.Server.CLI(u.T, "sandbox", "exec", u.Get(id).SandboxID, "touch", "/tmp/go")
}

func (u Tasks) StateOf(sandboxID string) string {
	u.Helper()
	var sandbox struct{ State string }
	u.Server.Call(u.T, "GET", "/sandboxes/"+sandboxID, nil, &sandbox)
	return sandbox.State
}

// Same requires that two values print the same.
func (u Tasks) Same(got, want any) {
	u.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		u.Fatalf("got %.500q, want %.500q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// Blames requires a text in a failed task's error message.
func (u Tasks) Blames(task rest.Task, text string) {
	u.Helper()
	if !strings.Contains(task.Error.Message, text) {
		u.Fatalf("the reason is %q, without %q", task.Error.Message, text)
	}
}

// NumberLines returns what seq prints.
func NumberLines(from, to int) string {
	var lines strings.Builder
	for n := from; n <= to; n++ {
		fmt.Fprintln(&lines, n)
	}
	return lines.String()
}

const (
	LeaveWork = "echo kept >work; setsid sleep 1000 >/dev/null 2>&1 &"
	showWork  = "cat work; grep -hx sleep /proc/*/comm"
)

func (u Tasks) WaitsFor(id, text string) {
	u.Helper()
	harness.Eventually(u.T, func() error {
		if task := u.Get(id); task.Status != "queued" || !strings.Contains(task.WaitingFor, text) {
			return fmt.Errorf("the task is %s, waiting for %q", task.Status, task.WaitingFor)
		}
		return nil
	})
}

// GivesUpWaiting has one task of a session cancelled, and another time out, while both wait for capacity.
func (u Tasks) GivesUpWaiting(session, what string) {
	u.Helper()
	id := u.Submit(harness.JSON{"session": session, "command": "true"}).ID
	u.WaitsFor(id, what)
	u.Cancel(id)
	u.Ends(id, "cancelled")
	u.Runs(harness.JSON{"session": session, "command": "true", "timeoutMs": 500}, "timed_out")
}

func (u Tasks) HasItsWork(session string) {
	u.Helper()
	task, output := u.Runs(harness.JSON{"session": session, "command": showWork}, "succeeded")
	u.Same([]any{task.Resumed, output}, []any{true, "kept\nsleep\n"})
}
