package task

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/blob"
	"cubby/internal/storage/db"
)

// sealBytes is how much of a task's events the database holds before they move to a blob.
const sealBytes = 1 << 20

// eventLog stores a task's state changes together with their events.
// New events go to the database, since a blob cannot be appended to.
type eventLog struct {
	store *db.Store
	blobs blob.Store
}

// FolderOf returns the prefix of a task's blobs.
func FolderOf(project, id string) string { return path.Join("tasks", project, id) }

func eventsKey(task model.Task, first int64) string {
	return fmt.Sprintf("%s/events-%d", FolderOf(task.Project, task.ID), first)
}

// encodeEvents assigns ids to events, and counts them in the log.
func encodeEvents(log *model.TaskLog, events []rest.TaskEvent) (db.TaskEvents, error) {
	if len(events) == 0 {
		return db.TaskEvents{}, nil
	}
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	encoder.SetEscapeHTML(false)
	first, at := log.Events+1, model.Now()
	for _, event := range events {
		log.Events++
		event.ID, event.At = log.Events, at
		if err := encoder.Encode(event); err != nil {
			return db.TaskEvents{}, err
		}
	}
	log.StoredBytes += int64(lines.Len())
	log.TailBytes += int64(lines.Len())
	return db.TaskEvents{First: first, Last: log.Events, Lines: lines.Bytes()}, nil
}

// commit returns the task as it is now stored. After an error nothing has changed.
func (j eventLog) commit(ctx context.Context, change db.TaskChange, events []rest.TaskEvent) (_ model.Task, err error) {
	task := &change.Task
	if change.Events, err = encodeEvents(&task.Log, events); err != nil {
		return model.Task{}, err
	}
	if task.Log.TailBytes >= sealBytes || task.Ended() && task.Log.TailBytes > 0 {
		if change.Events, err = j.seal(ctx, *task, change.Events.Lines); err != nil {
			return model.Task{}, err
		}
		task.Log.Sealed, task.Log.TailBytes = task.Log.Events, 0
	}
	return *task, j.store.UpdateTask(ctx, change)
}

// seal moves the events in the database, and the newest, to a blob. No reader
// looks for the blob before the commit, so one that a crash leaves is simply replaced.
func (j eventLog) seal(ctx context.Context, task model.Task, newest []byte) (db.TaskEvents, error) {
	tail, err := j.store.TaskEventsAfter(ctx, task.ID, task.Log.Sealed)
	if err != nil {
		return db.TaskEvents{}, err
	}
	var lines bytes.Buffer
	for _, run := range tail {
		lines.Write(run.Lines)
	}
	lines.Write(newest)
	sealed := db.TaskEvents{First: task.Log.Sealed + 1, Last: task.Log.Events}
	return sealed, j.blobs.Put(ctx, eventsKey(task, sealed.First), &lines)
}

// read calls emit with each stored event after an id, and returns the id of the last.
func (j eventLog) read(ctx context.Context, task model.Task, after int64, emit func(rest.TaskEvent) error) (int64, error) {
	runs, err := j.store.TaskEventsAfter(ctx, task.ID, after)
	if err != nil {
		return after, err
	}
	for _, run := range runs {
		if run.Lines == nil {
			if run.Lines, err = j.load(ctx, eventsKey(task, run.First)); err != nil {
				return after, err
			}
		}
		id := run.First - 1
		for line := range bytes.Lines(run.Lines) {
			id++
			if id <= after {
				continue
			}
			var event rest.TaskEvent
			if err := json.Unmarshal(line, &event); err != nil {
				return after, err
			}
			if err := emit(event); err != nil {
				return after, err
			}
			after = id
		}
		if after != run.Last {
			return after, fmt.Errorf("the stored events of task %s stop at %d, not %d", task.ID, after, run.Last)
		}
	}
	return after, nil
}

func (j eventLog) load(ctx context.Context, key string) ([]byte, error) {
	content, err := j.blobs.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}
