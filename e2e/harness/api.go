package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"testing"
)

// JSON is a request's body, or a reply's that has no type of its own.
type JSON = map[string]any

// Reply is the whole of an HTTP response.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

func (r Reply) String() string { return fmt.Sprintf("%d %s", r.Status, bytes.TrimSpace(r.Body)) }

// Call makes an API call that must succeed. Unless they are nil, in is sent as
// JSON and the reply is decoded into out.
func (s *Server) Call(t testing.TB, method, path string, in, out any) {
	t.Helper()
	Must(t, s.call(method, path, in, out))
}

// Try makes an API call and returns the reply, whatever its status. It fails no
// test, so any goroutine may use it.
func (s *Server) Try(method, path string, in any) (Reply, error) {
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return Reply{}, err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, s.URL+path, bytes.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	request.Header.Set("X-API-Key", APIKey)
	request.Header.Set("Content-Type", "application/json")
	return s.Send(request)
}

// Send makes a request just as it is given, and reads the whole reply.
func (s *Server) Send(request *http.Request) (Reply, error) {
	response, err := s.HTTP.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Reply{Status: response.StatusCode, Header: response.Header, Body: body}, err
}

func (s *Server) call(method, path string, in, out any) error {
	reply, err := s.Try(method, path, in)
	switch {
	case err != nil:
		return err
	case reply.Status >= 300:
		return fmt.Errorf("%s %s: %s", method, path, reply)
	case out == nil:
		return nil
	}
	return json.Unmarshal(reply.Body, out)
}

// Create makes a sandbox from base. Fields are those of POST /api/sandboxes, and may be nil.
func (s *Server) Create(t testing.TB, fields JSON) *Sandbox {
	t.Helper()
	body := JSON{"templateID": "base", "timeout": 3600}
	maps.Copy(body, fields)
	sandbox := &Sandbox{server: s}
	s.Call(t, http.MethodPost, "/api/sandboxes", body, sandbox)
	return sandbox
}

// Connect returns a sandbox that exists already, resuming it if it is paused.
func (s *Server) Connect(t testing.TB, id string) *Sandbox {
	t.Helper()
	sandbox := &Sandbox{server: s}
	s.Call(t, http.MethodPost, "/v2/sandboxes/"+id+"/connect", JSON{}, sandbox)
	return sandbox
}

// List returns the ids of all sandboxes, running or paused.
func (s *Server) List(t testing.TB) []string {
	t.Helper()
	ids, err := s.list()
	Must(t, err)
	return ids
}

func (s *Server) list() ([]string, error) {
	var ids []string
	for path := "/v2/sandboxes"; ; {
		reply, err := s.Try(http.MethodGet, path, nil)
		if err != nil {
			return nil, err
		}
		var page []Sandbox
		if err := json.Unmarshal(reply.Body, &page); err != nil {
			return nil, fmt.Errorf("list sandboxes: %s", reply)
		}
		for _, sandbox := range page {
			ids = append(ids, sandbox.ID)
		}
		next := reply.Header.Get("X-Next-Token")
		if next == "" {
			return ids, nil
		}
		path = "/v2/sandboxes?nextToken=" + url.QueryEscape(next)
	}
}

func (s *Server) killAll() error {
	ids, err := s.list()
	if err != nil {
		return err
	}
	for _, id := range ids {
		reply, err := s.Try(http.MethodDelete, "/sandboxes/"+id, nil)
		if err != nil {
			return err
		}
		// A sandbox may reach its deadline between the two calls.
		if reply.Status != http.StatusNoContent && reply.Status != http.StatusNotFound {
			return fmt.Errorf("kill sandbox %s: %s", id, reply)
		}
	}
	return nil
}
