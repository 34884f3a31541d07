package agentstream

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"cubby/internal/proto/interpreterapi"
)

var (
	// ErrNotInterpreter wraps the error for a line that is not an event. Its text follows a subject, such as "sandbox X ".
	ErrNotInterpreter = errors.New("does not answer like a code interpreter")
	// ErrEventTooLarge means that one event of a cell is over the reader's limit.
	ErrEventTooLarge = errors.New("an event of the cell is too large")
)

// ReadCell reads the response to the interpreter's /execute, and calls handle with each event and its encoded size,
// up to and including the end event. An error from handle stops the read and is returned as it is.
// A body that ends before the end event is io.ErrUnexpectedEOF.
func ReadCell(body io.Reader, maxEventBytes int, handle func(event interpreterapi.Event, size int) error) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxEventBytes)
	// A stream that is cut yields its unfinished line too, with the error already set.
	for lines.Scan() && lines.Err() == nil {
		var event interpreterapi.Event
		if err := json.Unmarshal(lines.Bytes(), &event); err != nil {
			return fmt.Errorf("%w: %w", ErrNotInterpreter, err)
		}
		if err := handle(event, len(lines.Bytes())); err != nil || event.Type == interpreterapi.TypeEnd {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return ErrEventTooLarge
	}
	return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
}
