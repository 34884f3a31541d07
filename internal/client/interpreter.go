package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/interpreterapi"
	"cubby/internal/util/agentstream"
)

// maxEventBytes leaves room for a Jupyter kernel's largest message to grow as it is encoded again.
const maxEventBytes = 2 * maxMessageBytes

// ErrTooMuchOutput means that a cell produced more output than RunCode keeps.
var ErrTooMuchOutput = fmt.Errorf("the cell was interrupted after %d MiB of output: write large results to a file",
	maxMessageBytes>>20)

// Cell is code to run in a sandbox's interpreter.
type Cell = interpreterapi.Cell

// Execution is the output of a cell. Every field is untrusted.
type Execution struct {
	Count   int                     `json:"execution_count"`
	Stdout  string                  `json:"stdout"`
	Stderr  string                  `json:"stderr"`
	Results []interpreterapi.Result `json:"results"`
	// Error is nil unless the code failed.
	Error *interpreterapi.Error `json:"error,omitempty"`
}

// Text returns the plain form of the cell's last expression.
func (e Execution) Text() string {
	for _, result := range e.Results {
		if result.Main {
			return result.Text
		}
	}
	return ""
}

// RunCode runs a cell to its end. A failure of the code is reported in Execution.Error, not as an error. Ending ctx
// interrupts the cell and keeps the interpreter's state; the output until then is returned with the error.
func (s *Sandbox) RunCode(ctx context.Context, cell Cell) (Execution, error) {
	execution := Execution{Results: []interpreterapi.Result{}}
	var stdout, stderr strings.Builder
	kept := 0
	err := s.StreamCode(ctx, cell, func(event interpreterapi.Event, size int) error {
		text := *cmp.Or(event.Text, new(""))
		if event.Type == interpreterapi.TypeStdout || event.Type == interpreterapi.TypeStderr {
			size = len(text)
		}
		kept += size
		if kept > maxMessageBytes {
			return ErrTooMuchOutput
		}
		switch event.Type {
		case interpreterapi.TypeCount:
			execution.Count = event.Count
		case interpreterapi.TypeStdout:
			stdout.WriteString(text)
		case interpreterapi.TypeStderr:
			stderr.WriteString(text)
		case interpreterapi.TypeResult:
			formats := cmp.Or(event.Formats, &interpreterapi.Formats{})
			execution.Results = append(execution.Results, interpreterapi.Result{Text: text, Formats: *formats})
		case interpreterapi.TypeError:
			execution.Error = event.Error
		}
		return nil
	})
	execution.Stdout, execution.Stderr = stdout.String(), stderr.String()
	return execution, err
}

// StreamCode is RunCode that keeps nothing, and reports each event, with its size in bytes, as it comes.
// An error from report interrupts the cell.
func (s *Sandbox) StreamCode(ctx context.Context, cell Cell, report func(event interpreterapi.Event, size int) error) error {
	body, err := json.Marshal(cell)
	if err != nil {
		return err
	}
	header := s.header(agentapi.InterpreterPort)
	header.Set("Content-Type", "application/json")
	events, err := s.client.open(ctx, http.MethodPost, "/execute", header, bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer events.Close()

	var reportErr error
	err = agentstream.ReadCell(events, maxEventBytes, func(event interpreterapi.Event, size int) error {
		reportErr = report(event, size)
		return reportErr
	})
	switch {
	case err == nil:
		_, _ = io.CopyN(io.Discard, events, maxErrorBytes) // Keeps the connection reusable.
		return nil
	case reportErr != nil:
		return reportErr
	case errors.Is(err, agentstream.ErrNotInterpreter):
		return fmt.Errorf("sandbox %s %w", s.ID, err)
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, agentstream.ErrEventTooLarge):
		return ErrTooMuchOutput
	}
	return &UnreachableError{URL: s.client.url, Cause: err}
}
