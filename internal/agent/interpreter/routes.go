package interpreter

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/settings"
	"cubby/internal/proto/interpreterapi"
)

// maxRequestBytes is large because AI frameworks embed their data in the code.
const maxRequestBytes = 64 << 20

var statuses = map[connect.Code]int{
	connect.CodeInvalidArgument:   http.StatusBadRequest,
	connect.CodeNotFound:          http.StatusNotFound,
	connect.CodeResourceExhausted: http.StatusTooManyRequests,
}

// Routes returns the handler of the interpreter's port.
func (s *Service) Routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, serve := range map[string]func(http.ResponseWriter, *http.Request) error{
		"POST /execute":               s.execute,
		"POST /contexts":              s.createContext,
		"POST /contexts/{id}/restart": s.restartContext,
		"DELETE /contexts/{id}":       s.removeContext,
		"GET /contexts":               func(w http.ResponseWriter, _ *http.Request) error { return reply(w, s.list()) },
		"GET /health":                 func(w http.ResponseWriter, _ *http.Request) error { return reply(w, "OK") },
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				http.Error(w, rpc.Message(err), cmp.Or(statuses[connect.CodeOf(err)], http.StatusInternalServerError))
			}
		})
	}
	return mux
}

func (s *Service) execute(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		interpreterapi.Cell
		Code *string `json:"code"`
	}
	if err := readBody(w, r, &body); err != nil {
		return err
	}
	if body.Code == nil {
		return rpc.Invalid(`the request needs "code"`)
	}
	cell := body.Cell
	cell.Code = strings.TrimPrefix(*body.Code, "\ufeff")
	c, err := s.contextOf(cell)
	if err != nil {
		return err
	}
	if err := s.checkVariables(c, cell.Env); err != nil {
		return err
	}
	events := openStream(w)
	defer events.close()
	c.run(r.Context(), cell, events.send)
	return nil
}

func (s *Service) contextOf(cell interpreterapi.Cell) (*codeContext, error) {
	switch {
	case cell.ContextID == "":
		return s.defaultContext(cell.Language)
	case cell.Language == "":
		return s.find(cell.ContextID)
	}
	return nil, rpc.Invalid("give a context or a language, not both")
}

func (s *Service) checkVariables(c *codeContext, env map[string]string) error {
	if len(env) == 0 {
		return nil
	}
	if c.dialect.setEnv == nil {
		return rpc.Invalid("variables cannot be set for one cell of %s: give them when you create the sandbox", c.Language)
	}
	for name := range env {
		if !c.dialect.canName(name) {
			return rpc.Invalid("%s cannot have a variable named %.100q", c.Language, name)
		}
	}
	if _, err := s.settings.Actor(""); err != nil {
		return err
	}
	return settings.CheckEnv(env)
}

func (s *Service) createContext(w http.ResponseWriter, r *http.Request) error {
	var wanted interpreterapi.Context
	if err := readBody(w, r, &wanted); err != nil {
		return err
	}
	c, err := s.add(wanted.Language, wanted.Cwd)
	if err != nil {
		return err
	}
	if _, err := c.start(r.Context()); err != nil {
		s.remove(c)
		return err
	}
	return reply(w, c.Context)
}

func (s *Service) restartContext(w http.ResponseWriter, r *http.Request) error {
	c, err := s.find(r.PathValue("id"))
	if err != nil {
		return err
	}
	c.stop(errRestarted)
	if _, err := c.start(r.Context()); err != nil {
		return err
	}
	return reply(w, c.Context)
}

func (s *Service) removeContext(w http.ResponseWriter, r *http.Request) error {
	c, err := s.find(r.PathValue("id"))
	if err != nil {
		return err
	}
	s.remove(c)
	return reply(w, c.Context)
}

// readBody reads to EOF, since only then does net/http watch for a disconnect.
func readBody(w http.ResponseWriter, r *http.Request, into any) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return rpc.Invalid("a request has at most %d MiB: upload large data as a file", maxRequestBytes>>20)
	}
	if err == nil && len(body) > 0 {
		err = json.Unmarshal(body, into)
	}
	if err != nil {
		return rpc.Invalid("cannot read the request: %w", err)
	}
	return nil
}

func reply(w http.ResponseWriter, body any) error {
	rpc.WriteJSON(w, http.StatusOK, body)
	return nil
}
