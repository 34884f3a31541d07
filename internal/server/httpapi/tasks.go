package httpapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"time"

	"cubby/internal/proto/rest"
	"cubby/internal/service/execute"
	"cubby/internal/service/task"
	"cubby/internal/storage/db"
)

const (
	// keepAliveInterval keeps proxies from closing a quiet stream.
	keepAliveInterval = 15 * time.Second
	// readerTimeout is how long a stream waits for a client that has stopped reading. It can resume.
	readerTimeout = 5 * time.Minute
)

func (c *call) taskID() string { return c.PathValue("taskID") }

func (s *Services) submitTask(c *call) error {
	var body rest.NewTask
	if err := c.decodeUpTo(execute.MaxRequestBytes, &body); err != nil {
		return err
	}
	key, hash, err := c.idempotency(body)
	if err != nil {
		return err
	}
	submitted, err := s.Tasks.Submit(c.Context(), c.caller, body, key, hash)
	if err != nil {
		return err
	}
	c.target = submitted.ID
	return c.reply(http.StatusCreated, submitted)
}

func (s *Services) listTasks(c *call, page db.Page) ([]rest.Task, string, error) {
	return s.Tasks.List(c.Context(), c.caller, c.list("status", ", "), c.query("session"), page)
}

func (s *Services) getTask(c *call) error {
	return c.ok(s.Tasks.Get(c.Context(), c.caller, c.taskID()))
}

func (s *Services) cancelTask(c *call) error {
	return c.ok(s.Tasks.Cancel(c.Context(), c.caller, c.taskID()))
}

func (s *Services) deleteTask(c *call) error {
	return c.done(s.Tasks.Delete(c.Context(), c.caller, c.taskID()))
}

func (s *Services) endTaskSession(c *call) error {
	return c.done(s.Tasks.EndSession(c.Context(), c.caller, c.PathValue("session")))
}

func (s *Services) taskArtifact(c *call) error {
	artifact, content, err := s.Tasks.Artifact(c.Context(), c.caller, c.taskID(), c.PathValue("path"))
	if err != nil {
		return err
	}
	defer content.Close()
	header := c.w.Header()
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(artifact.Path)}))
	header.Set("ETag", strconv.Quote(artifact.SHA256))
	c.serveUntrusted(content)
	return nil
}

func (s *Services) taskEvents(c *call) error {
	position := cmp.Or(c.Header.Get("Last-Event-ID"), c.query("after"), "0")
	after, err := strconv.ParseInt(position, 10, 64)
	if err != nil || after < 0 {
		return invalid("%.50q is not the id of an event", position)
	}
	follow, err := c.boolean("follow", true)
	if err != nil {
		return err
	}
	cursor, err := s.Tasks.Events(c.Context(), c.caller, c.taskID(), after)
	if err != nil {
		return err
	}
	if cursor.Done() {
		// This is what stops a browser's EventSource from connecting again.
		return c.done(nil)
	}
	c.w.Header().Set("Content-Type", "text/event-stream")
	c.w.Header().Set("Cache-Control", "no-store")
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
	c.w.Header().Set("X-Accel-Buffering", "no")
	begun, err := c.streamEvents(cursor, follow)
	if err != nil && begun {
		// A broken connection tells the client that it has not seen the end.
		panic(http.ErrAbortHandler)
	}
	return err
}

func (c *call) streamEvents(cursor *task.Cursor, follow bool) (begun bool, err error) {
	controller := http.NewResponseController(c.w)
	defer func() { _ = controller.SetWriteDeadline(time.Time{}) }()
	var lastSent time.Time
	send := func(text string) error {
		lastSent = time.Now()
		_ = controller.SetWriteDeadline(lastSent.Add(readerTimeout))
		_, err := io.WriteString(c.w, text)
		return err
	}
	for {
		err := cursor.Read(c.Context(), func(event rest.TaskEvent) error {
			data, err := json.Marshal(event)
			if err != nil {
				return err
			}
			return send(fmt.Sprintf("id: %d\nevent: %s\ndata: %s\n\n", event.ID, event.Type, data))
		})
		if err != nil || !follow || cursor.Done() {
			return !lastSent.IsZero(), err
		}
		if time.Since(lastSent) >= keepAliveInterval {
			if err := send(":\n\n"); err != nil {
				return true, err
			}
		}
		if err := controller.Flush(); err != nil {
			return true, err
		}
		if err := cursor.Wait(c.Context(), keepAliveInterval); err != nil {
			return true, err
		}
	}
}
