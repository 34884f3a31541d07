package execute

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/interpreterapi"
	"cubby/internal/proto/rest"
	"cubby/internal/util/agentstream"
)

const (
	// maxResultBytes bounds all the results of a call.
	maxResultBytes = 16 << 20
	maxEventBytes  = 64 << 20
	// settleTimeout is longer than the agent's wait for a cell that ignores its interrupt.
	settleTimeout = 20 * time.Second
)

func (r *run) cell(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	remaining := maxResultBytes
	cell := interpreterapi.Cell{Code: r.Code, Language: r.Language, Env: r.Envs}
	err := r.streamCell(limited, cell, func(event interpreterapi.Event, size int) error {
		text := *cmp.Or(event.Text, new(""))
		switch {
		case event.Type == interpreterapi.TypeStdout:
			_, _ = r.stdout.Write([]byte(text))
		case event.Type == interpreterapi.TypeStderr:
			_, _ = r.stderr.Write([]byte(text))
		case event.Type == interpreterapi.TypeResult && size > remaining:
			r.response.ResultsOmitted++
		case event.Type == interpreterapi.TypeResult:
			remaining -= size
			formats := *cmp.Or(event.Formats, &interpreterapi.Formats{})
			r.response.Results = append(r.response.Results, rest.ExecuteResult{Text: text, Formats: formats})
		case event.Type == interpreterapi.TypeError && event.Error != nil:
			r.response.ExitCode = 1
			r.response.Error = &rest.ExecuteError{Name: event.Name, Value: event.Value, Traceback: event.Traceback}
		}
		return nil
	})
	if err == nil || limited.Err() == nil {
		return err
	}
	r.response.TimedOut = true
	if r.cleanup.policy != afterEachCall {
		// Closing the stream has interrupted the cell. An empty cell queued behind it returns once
		// the first has stopped, and makes the agent replace a Jupyter kernel that does not stop.
		settling, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
		defer cancel()
		discard := func(interpreterapi.Event, int) error { return nil }
		_ = r.streamCell(settling, interpreterapi.Cell{Language: r.Language}, discard)
	}
	return nil
}

func (r *run) streamCell(ctx context.Context, cell interpreterapi.Cell, handle func(interpreterapi.Event, int) error) error {
	body, err := json.Marshal(cell)
	if err != nil {
		return err
	}
	url := agentclient.URL(agentapi.InterpreterPort) + "/execute"
	events, err := r.dir.Agent.Fetch(ctx, http.MethodPost, url, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer events.Close()
	err = agentstream.ReadCell(events, maxEventBytes, handle)
	switch {
	case errors.Is(err, agentstream.ErrNotInterpreter):
		return fmt.Errorf("it %w", err)
	case errors.Is(err, agentstream.ErrEventTooLarge):
		return fmt.Errorf("the code gave over %d MiB in one piece; write large results to a file", maxEventBytes>>20)
	}
	return err
}
