package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

// SubmitTask stores a task, once for each idempotency key. An empty key is given a random one.
func (c *Client) SubmitTask(ctx context.Context, task rest.NewTask, idempotencyKey string) (rest.Task, error) {
	body, err := json.Marshal(task)
	if err != nil {
		return rest.Task{}, err
	}
	header := http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {cmp.Or(idempotencyKey, rand.Text())}}
	return decodeBody[rest.Task](c.open(ctx, http.MethodPost, "/api/tasks", header, bytes.NewReader(body)))
}

// open makes a call whose answer is read as a stream. The caller closes it.
func (c *Client) open(ctx context.Context, method, path string, header http.Header, body io.Reader) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return nil, err
	}
	req.Header = header
	c.identify(req)
	resp, err := c.send(req)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// Task shows a task.
func (c *Client) Task(ctx context.Context, id string) (rest.Task, error) {
	return fetch[rest.Task](ctx, c, http.MethodGet, route("/api/tasks/%s", id), nil)
}

// Tasks lists tasks, newest first. An empty session, or no status, narrows nothing.
func (c *Client) Tasks(ctx context.Context, session string, statuses ...string) ([]rest.Task, error) {
	return fetchPages[rest.Task](ctx, c, "/api/tasks", query("session", session, "status", strings.Join(statuses, ",")))
}

// CancelTask cancels a task, and gives it as it is afterwards.
func (c *Client) CancelTask(ctx context.Context, id string) (rest.Task, error) {
	return fetch[rest.Task](ctx, c, http.MethodPost, route("/api/tasks/%s/cancel", id), nil)
}

// DeleteTask removes a task that has ended, with its output and artifacts.
func (c *Client) DeleteTask(ctx context.Context, id string) error {
	return c.call(ctx, http.MethodDelete, route("/api/tasks/%s", id), nil, nil)
}

// EndTaskSession destroys the sandbox of one of this key's task sessions, if it has one.
func (c *Client) EndTaskSession(ctx context.Context, session string) error {
	return c.call(ctx, http.MethodDelete, route("/api/tasks/sessions/%s", session), nil, nil)
}

// TaskArtifact opens an artifact. The caller closes it.
func (c *Client) TaskArtifact(ctx context.Context, id, path string) (io.ReadCloser, error) {
	return c.open(ctx, http.MethodGet, route("/api/tasks/%s/artifacts/%s", id, path), http.Header{}, nil)
}

// TaskEventOptions says which of a task's events are wanted.
type TaskEventOptions struct {
	// After is the id of the last event that is not.
	After int64
	// Follow waits for the task's end, across lost connections and restarts of the server.
	Follow bool
	// Lost is told when contact is lost, and with nil when it is back. It may be nil.
	Lost func(cause error)
}

// TaskEvents passes a task's events to handle, each once and in order.
func (c *Client) TaskEvents(ctx context.Context, id string, options TaskEventOptions, handle func(rest.TaskEvent) error) error {
	var lostAt time.Time
	report := func(at time.Time, cause error) {
		if at.IsZero() == lostAt.IsZero() {
			return
		}
		if lostAt = at; options.Lost != nil {
			options.Lost(cause)
		}
	}
	for {
		values := query("after", strconv.FormatInt(options.After, 10), "follow", strconv.FormatBool(options.Follow))
		stream, err := c.open(ctx, http.MethodGet, route("/api/tasks/%s/events?", id)+values.Encode(), http.Header{}, nil)
		if err == nil {
			report(time.Time{}, nil)
			err = c.readTaskEvents(stream, &options, handle)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !options.Follow || !transient(err) {
			return err
		}
		report(time.Now(), err)
		waited := time.Since(lostAt)
		if waited > Timeout {
			return fmt.Errorf("gave up after %v: %w", Timeout, err)
		}
		if err := wait.For(ctx, min(max(waited/2, firstRetry), slowestRetry)); err != nil {
			return err
		}
	}
}

// readTaskEvents moves options.After on. It counts on the server to put an event's data on one line.
func (c *Client) readTaskEvents(stream io.ReadCloser, options *TaskEventOptions, handle func(rest.TaskEvent) error) error {
	defer stream.Close()
	lines := bufio.NewReader(stream)
	for empty, ended := true, false; ; empty = false {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 && (ended || empty || !options.Follow) {
			return nil
		} else if err != nil {
			return &UnreachableError{URL: c.url, Cause: err}
		}
		data, isData := bytes.CutPrefix(line, []byte("data: "))
		if !isData {
			continue
		}
		var event rest.TaskEvent
		if err := json.Unmarshal(data, &event); err != nil {
			return fmt.Errorf("%s does not answer like a Cubby server: %w", c.url, err)
		}
		if err := handle(event); err != nil {
			return err
		}
		options.After, ended = event.ID, IsFinal(event.Status)
	}
}

// IsFinal reports whether a task with that status has ended.
func IsFinal(status rest.TaskStatus) bool {
	return status != "" && status != rest.TaskStatusQueued && status != rest.TaskStatusRunning
}

// OutputOf gives the bytes of a stdout or stderr event.
func OutputOf(event rest.TaskEvent) ([]byte, error) {
	if event.Encoding == rest.ExecuteEncodingBase64 {
		return base64.StdEncoding.DecodeString(event.Data)
	}
	return []byte(event.Data), nil
}
