package e2e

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

// taskUser calls the routes of tasks as they are documented, without the Go client.
type taskUser struct {
	*testing.T
	server *harness.Server
}

func (u taskUser) submit(body harness.JSON) (task rest.Task) {
	u.Helper()
	u.server.Call(u.T, "POST", "/api/tasks", body, &task)
	return task
}

func (u taskUser) get(id string) (task rest.Task) {
	u.Helper()
	u.server.Call(u.T, "GET", "/api/tasks/"+id, nil, &task)
	return task
}

func (u taskUser) cancel(id string) (task rest.Task) {
	u.Helper()
	u.server.Call(u.T, "POST", "/api/tasks/"+id+"/cancel", nil, &task)
	return task
}

// answers requires a status, and a text in the body.
func (u taskUser) answers(status int, text, method, path string, body any) harness.Reply {
	u.Helper()
	reply, err := u.server.Try(method, path, body)
	if err != nil || reply.Status != status || !strings.Contains(string(reply.Body), text) {
		u.Fatalf("%s %s %.200v: want %d and %q, got %.500s, %v", method, path, body, status, text, reply, err)
	}
	return reply
}

// send makes a request with one more header.
func (u taskUser) send(method, path, body, header, value string) (harness.Reply, error) {
	request, err := http.NewRequestWithContext(u.Context(), method, u.server.URL+path, strings.NewReader(body))
	if err != nil {
		return harness.Reply{}, err
	}
	request.Header.Set("X-API-Key", harness.APIKey)
	request.Header.Set(header, value)
	return u.server.Send(request)
}

func (u taskUser) events(id, query string) []rest.TaskEvent {
	u.Helper()
	return u.parseEvents(u.answers(200, "", "GET", "/api/tasks/"+id+"/events"+query, nil))
}

func (u taskUser) parseEvents(reply harness.Reply) (events []rest.TaskEvent) {
	u.Helper()
	for block := range strings.SplitSeq(string(reply.Body), "\n\n") {
		if block == "" || block == ":" {
			continue
		}
		head, data, _ := strings.Cut(block, "\ndata: ")
		var event rest.TaskEvent
		if err := json.Unmarshal([]byte(data), &event); err != nil || head != fmt.Sprintf("id: %d\nevent: %s", event.ID, event.Type) {
			u.Fatalf("%.200q is no event: %v", block, err)
		}
		events = append(events, event)
	}
	return events
}

func outputIn(events []rest.TaskEvent, stream rest.TaskEventType) string {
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

func statusesIn(events []rest.TaskEvent) string {
	var statuses []string
	for _, event := range events {
		if event.Type == "status" {
			statuses = append(statuses, string(event.Status))
		}
	}
	return strings.Join(statuses, " ")
}

// ends waits for a task's end, requires its status or the code of its error, and gives its standard output.
func (u taskUser) ends(id, want string) (rest.Task, string) {
	u.Helper()
	events := u.events(id, "")
	task := u.get(id)
	if got := string(task.Status); got != want && (task.Error == nil || task.Error.Code != want) {
		u.Fatalf("want %s, got %s: %+v\n%.2000s", want, got, task.Error, outputIn(events, "stderr"))
	}
	if task.Session == "" && slices.Contains(u.server.List(u.T), task.SandboxID) {
		u.Fatalf("task %s has ended, and its sandbox is left", id)
	}
	return task, outputIn(events, "stdout")
}

func (u taskUser) runs(body harness.JSON, want string) (rest.Task, string) {
	u.Helper()
	return u.ends(u.submit(body).ID, want)
}

// prints waits until a task has printed a text.
func (u taskUser) prints(id, text string) {
	u.Helper()
	harness.Eventually(u.T, func() error {
		if output := outputIn(u.events(id, "?follow=false"), "stdout"); !strings.Contains(output, text) {
			return fmt.Errorf("the output is %.200q, without %q", output, text)
		}
		return nil
	})
}

// awaitGo is shell text that waits until proceed is called.
const awaitGo = "until [ -e /tmp/go ]; do sleep 0.05; done"

func (u taskUser) proceed(id string) {
	u.Helper()
	// The answer may be lost, since the task's end takes the sandbox with it.
	u.server.CLI(u.T, "sandbox", "exec", u.get(id).SandboxID, "touch", "/tmp/go")
}

func (u taskUser) stateOf(sandboxID string) string {
	u.Helper()
	var sandbox struct{ State string }
	u.server.Call(u.T, "GET", "/sandboxes/"+sandboxID, nil, &sandbox)
	return sandbox.State
}

func (u taskUser) same(got, want any) {
	u.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		u.Fatalf("got %.500q, want %.500q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (u taskUser) blames(task rest.Task, text string) {
	u.Helper()
	if !strings.Contains(task.Error.Message, text) {
		u.Fatalf("the reason is %q, without %q", task.Error.Message, text)
	}
}

func numberLines(from, to int) string {
	var lines strings.Builder
	for n := from; n <= to; n++ {
		fmt.Fprintln(&lines, n)
	}
	return lines.String()
}
