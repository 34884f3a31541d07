package execute

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/interpreterapi"
	"cubby/internal/proto/rest"
)

const (
	// maxResultBytes bounds all the results of a call.
	maxResultBytes = 16 << 20
	maxEventBytes  = 64 << 20
	// settleTimeout outlasts the agent's wait for a cell that ignores its interrupt.
	settleTimeout = 20 * time.Second
)

func (r *run) cell(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	room := maxResultBytes
	err := r.streamCell(limited, interpreterapi.Cell{Code: r.Code, Language: r.Language, Env: r.Envs}, func(event interpreterapi.Event, size int) {
		text := *cmp.Or(event.Text, new(""))
		switch {
		case event.Type == interpreterapi.TypeStdout:
			r.stdout.add([]byte(text))
		case event.Type == interpreterapi.TypeStderr:
			r.stderr.add([]byte(text))
		case event.Type == interpreterapi.TypeResult && size > room:
			r.answer.ResultsOmitted++
		case event.Type == interpreterapi.TypeResult:
			room -= size
			r.answer.Results = append(r.answer.Results, rest.ExecuteResult{Text: text, Formats: *cmp.Or(event.Formats, &interpreterapi.Formats{})})
		case event.Type == interpreterapi.TypeError && event.Error != nil:
			r.answer.ExitCode = 1
			r.answer.Error = &rest.ExecuteError{Name: event.Name, Value: event.Value, Traceback: event.Traceback}
		}
	})
	if err == nil || limited.Err() == nil {
		return err
	}
	r.answer.TimedOut = true
	if r.cleanup.policy != afterEachCall {
		// Hanging up has interrupted the cell. Another that waits its turn
		// returns once it has stopped, and has the kernel replaced if it will not.
		settling, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
		defer cancel()
		_ = r.streamCell(settling, interpreterapi.Cell{Language: r.Language}, func(interpreterapi.Event, int) {})
	}
	return nil
}

func (r *run) streamCell(ctx context.Context, cell interpreterapi.Cell, take func(event interpreterapi.Event, size int)) error {
	body, err := json.Marshal(cell)
	if err != nil {
		return err
	}
	events, err := r.dir.Guest.Fetch(ctx, http.MethodPost, agentclient.URL(agentapi.InterpreterPort)+"/execute", "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer events.Close()
	lines := bufio.NewScanner(events)
	lines.Buffer(nil, maxEventBytes)
	// A stream that is cut yields its unfinished line too, with the error already set.
	for lines.Scan() && lines.Err() == nil {
		var event interpreterapi.Event
		if err := json.Unmarshal(lines.Bytes(), &event); err != nil {
			return fmt.Errorf("it does not answer like a code interpreter: %w", err)
		}
		if event.Type == interpreterapi.TypeEnd {
			return nil
		}
		take(event, len(lines.Bytes()))
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("the code gave over %d MiB in one piece; write large results to a file", maxEventBytes>>20)
	}
	return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
}
