package task

import (
	"slices"

	"cubby/internal/host/workdir"
	"cubby/internal/model"
	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/rest"
	"cubby/internal/util/textcut"
)

// maxEventBytes bounds the output in one event.
const maxEventBytes = 64 << 10

// streams are in the order of model.TaskLog.Partial.
var streams = [2]rest.TaskEventType{rest.TaskEventTypeStdout, rest.TaskEventTypeStderr}

// outputEvents turns chunks into events, and counts them in the task's log. An incomplete
// UTF-8 character waits in the log for its last bytes, so that text is not sent as base64.
func outputEvents(task *model.Task, chunks []*jobpb.ReadResponse_Chunk) (events []rest.TaskEvent) {
	log := &task.Log
	for len(chunks) > 0 {
		source, stream := chunks[0].GetStream(), 0
		if source == jobpb.Stream_STREAM_STDERR {
			stream = 1
		}
		data := slices.Clone(log.Partial[stream])
		for ; len(chunks) > 0 && chunks[0].GetStream() == source; chunks = chunks[1:] {
			data = append(data, chunks[0].GetData()...)
			log.Offset += uint64(len(chunks[0].GetData()))
			log.OutputBytes += int64(len(chunks[0].GetData()))
		}
		for {
			whole := len(textcut.TrimEnd(data[:min(len(data), maxEventBytes)]))
			if whole == 0 {
				break
			}
			events, data = append(events, outputEvent(task.Attempt, stream, data[:whole])), data[whole:]
		}
		log.Partial[stream] = append([]byte(nil), data...)
	}
	return events
}

// flush returns the incomplete characters in the task's log as events.
func flush(task *model.Task) (events []rest.TaskEvent) {
	for stream, data := range task.Log.Partial {
		if len(data) > 0 {
			events = append(events, outputEvent(task.Attempt, stream, data))
		}
	}
	task.Log.Partial = [2][]byte{}
	return events
}

func outputEvent(attempt, stream int, data []byte) rest.TaskEvent {
	encoded := workdir.File{Content: data}.Encode()
	return rest.TaskEvent{Type: streams[stream], Attempt: attempt, Data: encoded.Content, Encoding: encoded.Encoding}
}
