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
	"cubby/internal/service/task"
	"cubby/internal/storage/db"
)

// keepAliveInterval keeps proxies from closing a quiet stream.
const keepAliveInterval = 15 * time.Second

func (c *call) taskID() string { return c.PathValue("taskID") }

func (s *Services) submitTask(c *call, body rest.NewTask) error {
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
	out := &deadlineWriter{w: c.w}
	err = c.streamEvents(out, cursor, follow)
	if err != nil && out.begun() {
		// A broken connection tells the client that it has not seen the end.
		panic(http.ErrAbortHandler)
	}
	return err
}

func (c *call) streamEvents(out *deadlineWriter, cursor *task.Cursor, follow bool) error {
	controller := http.NewResponseController(c.w)
	defer func() { _ = controller.SetWriteDeadline(time.Time{}) }()
	for {
		err := cursor.Read(c.Context(), func(event rest.TaskEvent) error {
			data, err := json.Marshal(event)
			if err == nil {
				_, err = fmt.Fprintf(out, "id: %d\nevent: %s\ndata: %s\n\n", event.ID, event.Type, data)
			}
			return err
		})
		if err != nil || !follow || cursor.Done() {
			return err
		}
		if time.Since(out.lastSent) >= keepAliveInterval {
			if _, err := io.WriteString(out, ":\n\n"); err != nil {
				return err
			}
		}
		if err := controller.Flush(); err != nil {
			return err
		}
		if err := cursor.Wait(c.Context(), keepAliveInterval); err != nil {
			return err
		}
	}
}
