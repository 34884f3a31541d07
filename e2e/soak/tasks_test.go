//go:build soak

package soak

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"cubby/internal/client"
	"cubby/internal/wire/rest"
)

// task is one that has succeeded, with all that it printed and also wrote to its artifact.
type task struct{ id, output string }

// runTask has a command count slowly. One that ran twice, or lost output, would count wrongly.
func (a *actor) runTask() {
	a.deleteTasks(1)
	fullDisk := a.fullDisk.watch()
	key, lines := a.nextName(), 1+a.dice.IntN(40)
	request := rest.NewTask{
		Command:   fmt.Sprintf("set -e; for ((i = 0; i < %d; i++)); do echo %s $i >>counted; echo %[2]s $i; read -t .1 <> <(:) || :; done", lines, key),
		Artifacts: []string{"counted"}, Retries: a.dice.IntN(2),
	}
	var record rest.Task
	a.insist("submit a task", func(ctx context.Context) (err error) {
		record, err = a.api.SubmitTask(ctx, request, key)
		return err
	})
	id := record.ID
	a.awaitTurn(id)
	a.outputOf(id)
	a.tasksEnded.Add(1)
	a.insist("get a task", func(ctx context.Context) (err error) {
		record, err = a.api.Task(ctx, id)
		return err
	})
	a.count("tasks that ended as " + string(record.Status))
	undisturbed := record.Status == rest.TaskStatusSucceeded && record.Attempt == 1
	if !undisturbed && !a.isDoomed(record.ID) && !fullDisk() {
		a.fail("no fault excuses the end of task %s: %s in attempt %d, %+v", record.ID, record.Status, record.Attempt, record.Error)
	}
	if record.Status != rest.TaskStatusSucceeded {
		if record.Error == nil {
			a.fail("task %s is %s without a reason", record.ID, record.Status)
		}
		a.deleteTask(record.ID)
		return
	}
	var want strings.Builder
	for i := range lines {
		fmt.Fprintln(&want, key, i)
	}
	a.tasks = append(a.tasks, task{record.ID, want.String()})
}

// awaitTurn waits while a task is queued. On a crowded server that can take any time, but the queue must keep moving.
func (a *actor) awaitTurn(id string) {
	for ended, movedAt := a.tasksEnded.Load(), time.Now(); ; time.Sleep(time.Second) {
		var record rest.Task
		a.insist("get a task", func(ctx context.Context) (err error) {
			record, err = a.api.Task(ctx, id)
			return err
		})
		switch now := a.tasksEnded.Load(); {
		case record.Status != rest.TaskStatusQueued:
			return
		case now > ended:
			ended, movedAt = now, time.Now()
		case time.Since(movedAt) > hang:
			a.fail("task %s is queued, and no task has ended for %s", id, hang)
		}
	}
}

// outputOf waits for a task's end, and gives what its last attempt printed.
func (a *actor) outputOf(id string) string {
	var printed []byte
	var last rest.TaskEvent
	a.insist("follow a task", func(ctx context.Context) error {
		return a.api.TaskEvents(ctx, id, client.TaskEventOptions{After: last.ID, Follow: true}, func(event rest.TaskEvent) error {
			if event.ID != last.ID+1 {
				a.fail("event %d of task %s follows event %d", event.ID, id, last.ID)
			}
			if event.Attempt != last.Attempt {
				printed = nil
			}
			data, err := client.OutputOf(event)
			printed, last = append(printed, data...), event
			return err
		})
	})
	return string(printed)
}

// deleteTasks checks the results of all but the newest, which have been through some faults by now.
func (a *actor) deleteTasks(keep int) {
	for ; len(a.tasks) > keep; a.tasks = a.tasks[1:] {
		oldest := a.tasks[0]
		var artifact []byte
		a.insist("get an artifact", func(ctx context.Context) error {
			file, err := a.api.TaskArtifact(ctx, oldest.id, "counted")
			if err == nil {
				defer file.Close()
				artifact, err = io.ReadAll(file)
			}
			return err
		})
		if printed := a.outputOf(oldest.id); printed != oldest.output || string(artifact) != oldest.output {
			a.fail("task %s printed %q and wrote %q, want %q", oldest.id, printed, artifact, oldest.output)
		}
		a.deleteTask(oldest.id)
	}
}

func (a *actor) deleteTask(id string) {
	a.remove("delete a task", "", func(ctx context.Context) error { return a.api.DeleteTask(ctx, id) })
}
