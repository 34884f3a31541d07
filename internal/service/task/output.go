package task

import (
	"slices"
	"unicode/utf8"

	"cubby/internal/host/workdir"
	"cubby/internal/model"
	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/rest"
)

// maxEventBytes bounds the output in one event.
const maxEventBytes = 64 << 10

// streams are in the order of store.TaskLog.Partial.
var streams = [2]rest.TaskEventType{rest.TaskEventTypeStdout, rest.TaskEventTypeStderr}

// transcribe turns chunks into events, and counts them in the task's log. The
// start of a character waits there for its end, so that text stays text.
func transcribe(task *model.Task, chunks []*jobpb.ReadResponse_Chunk) (events []rest.TaskEvent) {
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
			whole := wholeCharacters(data[:min(len(data), maxEventBytes)])
			if whole == 0 {
				break
			}
			events, data = append(events, outputEvent(task.Attempt, stream, data[:whole])), data[whole:]
		}
		log.Partial[stream] = append([]byte(nil), data...)
	}
	return events
}

// flush gives up waiting for the ends of characters.
func flush(task *model.Task) (events []rest.TaskEvent) {
	for stream, data := range task.Log.Partial {
		if len(data) > 0 {
			events = append(events, outputEvent(task.Attempt, stream, data))
		}
	}
	task.Log.Partial = [2][]byte{}
	return events
}

// wholeCharacters gives the length of data without a last character that is cut short.
func wholeCharacters(data []byte) int {
	for start := len(data) - 1; start >= max(0, len(data)-utf8.UTFMax+1); start-- {
		if utf8.RuneStart(data[start]) {
			if !utf8.FullRune(data[start:]) {
				return start
			}
			break
		}
	}
	return len(data)
}

func outputEvent(attempt, stream int, data []byte) rest.TaskEvent {
	encoded := workdir.File{Content: data}.Encode()
	return rest.TaskEvent{Type: streams[stream], Attempt: attempt, Data: encoded.Content, Encoding: encoded.Encoding}
}
