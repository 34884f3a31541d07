package task

import (
	"bytes"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"cubby/internal/host/workdir"
	"cubby/internal/model"
	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/blob"
	"cubby/internal/storage/db"
	"cubby/internal/util/ids"
)

func bytesOf(t interface{ Fatal(...any) }, event rest.TaskEvent) []byte {
	files, err := workdir.Decode([]rest.ExecuteFile{{Path: "a", Content: event.Data, Encoding: event.Encoding}})
	if err != nil {
		t.Fatal(err)
	}
	return files[0].Content
}

func TestOutputIsExactFromAnyPointWhicheverCommitsAreLost(t *testing.T) {
	ctx := t.Context()
	records, err := db.Open(ctx, filepath.Join(t.TempDir(), db.FileName))
	if err != nil {
		t.Fatal(err)
	}
	defer records.Close()
	blobs, err := blob.OpenFolder(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer blobs.Close()
	j, crash := eventLog{records, blobs}, errors.New("crash")
	rapid.Check(t, func(t *rapid.T) {
		task := model.Task{ID: ids.New(), Project: "default"}
		if err := records.InsertTask(ctx, db.NewTask{Task: task}); err != nil {
			t.Fatal(err)
		}
		var written []byte
		for range rapid.IntRange(1, 8).Draw(t, "batches") {
			data := rapid.SliceOfN(rapid.Byte(), 1, 9).Draw(t, "data")
			next := task
			if rapid.IntRange(0, 3).Draw(t, "seal") == 3 {
				next.Log.TailBytes += sealBytes
			}
			events := outputEvents(&next, []*jobpb.ReadResponse_Chunk{{Data: data}})
			change := db.TaskChange{Task: next, OnlyLog: true}
			if rapid.IntRange(0, 3).Draw(t, "crash") == 3 {
				change.Also = func(*sql.Tx) error { return crash }
			} else {
				written = append(written, data...)
			}
			if _, err := j.commit(ctx, change, events); err != nil && !errors.Is(err, crash) {
				t.Fatal(err)
			}
			if task, err = records.Task(ctx, task.Project, task.ID); err != nil || task.Log.Offset != uint64(len(written)) {
				t.Fatalf("the offset is %d after %d bytes: %v", task.Log.Offset, len(written), err)
			}
		}
		task.EndedAt = model.Now()
		last := flush(&task)
		if task, err = j.commit(ctx, db.TaskChange{Task: task}, last); err != nil {
			t.Fatal(err)
		}
		var read []byte
		position, cut := int64(0), rapid.Int64Range(0, task.Log.Events).Draw(t, "cut")
		for _, stop := range []int64{cut, -1} {
			start, seen := position, position
			position, err = j.read(ctx, task, start, func(event rest.TaskEvent) error {
				if seen == stop {
					return crash
				}
				seen++
				if event.ID != seen {
					t.Fatalf("event %d came in place of %d", event.ID, seen)
				}
				read = append(read, bytesOf(t, event)...)
				return nil
			})
			if err != nil && !errors.Is(err, crash) {
				t.Fatal(err)
			}
		}
		if !bytes.Equal(read, written) || task.Log.Sealed != task.Log.Events {
			t.Fatalf("wrote %q, read %q; the log is %+v", written, read, task.Log)
		}
	})
}

func FuzzTextStaysTextAndBytesStayExact(f *testing.F) {
	for _, seed := range []string{"€uro 😀", "\xe2\x82", "\xff\xf0\x9f", string(bytes.Repeat([]byte("€"), maxEventBytes))} {
		f.Add([]byte(seed), uint16(0))
		f.Add([]byte(seed), uint16(65535))
	}
	f.Fuzz(func(t *testing.T, output []byte, size uint16) {
		var task model.Task
		var events []rest.TaskEvent
		for left := output; len(left) > 0; {
			n := min(len(left), int(size)+1)
			events = append(events, outputEvents(&task, []*jobpb.ReadResponse_Chunk{
				{Stream: jobpb.Stream_STREAM_STDOUT, Data: left[:n]}, {Stream: jobpb.Stream_STREAM_STDERR, Data: left[:n]},
			})...)
			left = left[n:]
		}
		isText := utf8.Valid(output) && !bytes.Contains(output, []byte{0})
		got := map[rest.TaskEventType][]byte{}
		for _, event := range append(events, flush(&task)...) {
			data := bytesOf(t, event)
			if len(data) > maxEventBytes || isText && event.Encoding != rest.ExecuteEncodingText {
				t.Fatalf("an event has %d bytes as %s", len(data), event.Encoding)
			}
			got[event.Type] = append(got[event.Type], data...)
		}
		if !bytes.Equal(got[rest.TaskEventTypeStdout], output) || !bytes.Equal(got[rest.TaskEventTypeStderr], output) {
			t.Fatalf("got %q", got)
		}
	})
}
