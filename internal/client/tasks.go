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

	"cubby/internal/proto/rest"
)

// SubmitTask stores a task, once for each idempotency key. An empty key is replaced by a random key.
func (c *Client) SubmitTask(ctx context.Context, task rest.NewTask, idempotencyKey string) (rest.Task, error) {
	body, err := json.Marshal(task)
	if err != nil {
		return rest.Task{}, err
	}
	header := c.credentials()
	header.Set("Content-Type", "application/json")
	header.Set("Idempotency-Key", cmp.Or(idempotencyKey, rand.Text()))
	return decodeBody[rest.Task](c.open(ctx, http.MethodPost, "/api/tasks", header, bytes.NewReader(body)))
}

func (c *Client) Task(ctx context.Context, id string) (rest.Task, error) {
	return get[rest.Task](ctx, c, route("/api/tasks/%s", id))
}

// Tasks lists tasks, newest first. An empty session, or no status, matches all.
func (c *Client) Tasks(ctx context.Context, session string, statuses ...string) ([]rest.Task, error) {
	return fetchPages[rest.Task](ctx, c, "/api/tasks", query("session", session, "status", strings.Join(statuses, ",")))
}

func (c *Client) CancelTask(ctx context.Context, id string) (rest.Task, error) {
	return post[rest.Task](ctx, c, route("/api/tasks/%s/cancel", id), nil)
}

// DeleteTask removes a task that has ended, with its output and artifacts.
func (c *Client) DeleteTask(ctx context.Context, id string) error {
	return c.delete(ctx, route("/api/tasks/%s", id))
}

// EndTaskSession destroys the sandbox of one of this key's task sessions, if it has one.
func (c *Client) EndTaskSession(ctx context.Context, session string) error {
	return c.delete(ctx, route("/api/tasks/sessions/%s", session))
}

// TaskArtifact opens an artifact. The caller closes it.
func (c *Client) TaskArtifact(ctx context.Context, id, path string) (io.ReadCloser, error) {
	return c.open(ctx, http.MethodGet, route("/api/tasks/%s/artifacts/%s", id, path), c.credentials(), nil)
}

type TaskEventOptions struct {
	// After skips the events up to and including this id.
	After int64
	// Follow waits for the task's end, across lost connections and restarts of the server.
	Follow bool
	// Lost, if set, is called with the cause when the connection is lost, and with nil when it is restored.
	Lost func(cause error)
}

// TaskEvents passes a task's events to handle, each once and in order.
func (c *Client) TaskEvents(ctx context.Context, id string, options TaskEventOptions, handle func(rest.TaskEvent) error) error {
	return reconnect(ctx, options.Lost, func(connected func()) (bool, error) {
		values := query("after", strconv.FormatInt(options.After, 10), "follow", strconv.FormatBool(options.Follow))
		stream, err := c.open(ctx, http.MethodGet, route("/api/tasks/%s/events?", id)+values.Encode(), c.credentials(), nil)
		if err == nil {
			connected()
			err = c.readTaskEvents(stream, &options, handle)
		}
		if ctx.Err() != nil {
			return false, ctx.Err()
		}
		return options.Follow && transient(err), err
	})
}

// readTaskEvents advances options.After. It relies on the server to put an event's data on one line.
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

func IsFinal(status rest.TaskStatus) bool {
	return status != "" && status != rest.TaskStatusQueued && status != rest.TaskStatusRunning
}

// OutputOf returns the bytes of a stdout or stderr event.
func OutputOf(event rest.TaskEvent) ([]byte, error) {
	if event.Encoding == rest.ExecuteEncodingBase64 {
		return base64.StdEncoding.DecodeString(event.Data)
	}
	return []byte(event.Data), nil
}
