package interpreter

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"cubby/internal/agent/interpreter/jupyter"
	"cubby/internal/proto/interpreterapi"
)

var colourCode = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;]*m") })

// eventOf translates an IOPub message, and returns false for a message that clients do not need.
func eventOf(message jupyter.Message) (event interpreterapi.Event, ok bool) {
	switch message.Type {
	case "stream":
		event = output(interpreterapi.TypeStdout, message.Text)
		if message.Stream == "stderr" {
			event.Type = interpreterapi.TypeStderr
		}
		ok = message.Text != ""
	case "execute_result", "display_data", "update_display_data":
		event, ok = resultOf(message.Data, message.Type == "execute_result"), len(message.Data) > 0
	case "error":
		event, ok = interpreterapi.Event{Type: interpreterapi.TypeError, Error: errorOf(message.Content)}, true
	default:
		return event, false
	}
	if message.TooLarge {
		const tooLarge = "the cell gave more than %d MiB in one piece, which was dropped: write it to a file instead"
		return failure("OutputTooLarge", fmt.Sprintf(tooLarge, jupyter.MaxMessageBytes>>20)), true
	}
	return event, ok
}

func output(stream interpreterapi.EventType, text string) interpreterapi.Event {
	return interpreterapi.Event{Type: stream, Text: &text, Timestamp: time.Now().UTC().Format(time.RFC3339Nano)}
}

func failure(name, value string) interpreterapi.Event {
	return interpreterapi.Event{Type: interpreterapi.TypeError, Error: &interpreterapi.Error{Name: name, Value: value}}
}

func errorOf(content jupyter.Content) *interpreterapi.Error {
	return &interpreterapi.Error{
		// Bash sends only the exit status, as the value.
		Name:      cmp.Or(content.ErrorName, "Error"),
		Value:     content.ErrorValue,
		Traceback: withoutColour(strings.Join(content.Traceback, "\n")),
	}
}

func resultOf(data map[string]json.RawMessage, main bool) interpreterapi.Event {
	formats := &interpreterapi.Formats{Main: main, Extra: map[string]json.RawMessage{}}
	event := interpreterapi.Event{Type: interpreterapi.TypeResult, Formats: formats}
	fields := map[string]any{
		"text/plain": &event.Text, "text/html": &formats.HTML, "text/markdown": &formats.Markdown, "text/latex": &formats.LaTeX,
		"image/svg+xml": &formats.SVG, "image/png": &formats.PNG, "image/jpeg": &formats.JPEG, "application/pdf": &formats.PDF,
		"application/javascript": &formats.JavaScript, "application/json": &formats.JSON,
		"e2b/data": &formats.Data, "e2b/chart": &formats.Chart,
	}
	for mime, value := range data {
		if field := fields[mime]; field == nil || json.Unmarshal(value, field) != nil {
			formats.Extra[mime] = value
		}
	}
	if event.Text != nil {
		*event.Text = unquote(withoutColour(*event.Text))
	}
	return event
}

// unquote strips the quotes that a Jupyter kernel prints around a string result.
func unquote(text string) string {
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '"' || text[0] == '\'') {
		return text[1:last]
	}
	return text
}

func withoutColour(text string) string {
	if !strings.Contains(text, "\x1b") {
		return text
	}
	return colourCode().ReplaceAllString(text, "")
}
