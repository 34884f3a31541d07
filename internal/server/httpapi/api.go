// Package httpapi serves the routes of api/openapi. A handler decodes, calls one
// service, and encodes.
package httpapi

import (
	"net/http"
	"net/url"
	"slices"

	"cubby/internal/cluster"
	"cubby/internal/host/capacity"
	"cubby/internal/host/egress"
	"cubby/internal/host/machine"
	"cubby/internal/host/pool"
	"cubby/internal/proto/rest"
	"cubby/internal/server/backup"
	"cubby/internal/server/backup/verify"
	"cubby/internal/service/escalation"
	"cubby/internal/service/execute"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/task"
	"cubby/internal/service/template"
	"cubby/internal/storage/db"
	"cubby/internal/storage/volume"
	"cubby/internal/util/apierr"
	"cubby/internal/util/respond"
)

// Services is what the handlers call.
type Services struct {
	Store       *db.Store
	Backup      *backup.Source
	Keys        *project.Keys
	Secrets     *project.Secrets
	Metering    *project.Metering
	Tokens      project.Tokens
	Sandboxes   sandbox.Service
	Runtimes    machine.Runtimes
	Pools       *pool.Pools
	Capacity    *capacity.Ledger
	Verifier    *verify.Checker
	Gateway     *egress.Gateway
	Templates   *template.Service
	Profiles    *policy.Service
	Escalations *escalation.Service
	Execute     *execute.Service
	Tasks       *task.Service
	Volumes     *volume.Manager
	// Cluster is nil for a server on its own.
	Cluster *cluster.Node
	// Public has the scheme and domain of sandboxes' URLs, if the operator named a domain.
	Public url.URL
}

// route is a pattern of http.ServeMux, spelled as in api/openapi, and its handler.
type route struct {
	pattern string
	handle  func(*call) error
}

const healthRoute = "GET /health"

// keyedRoutes take an API key.
func (s *Services) keyedRoutes() []route {
	return slices.Concat(
		s.sandboxRoutes(),
		s.stateRoutes(),
		s.observationRoutes(),
		s.networkRoutes(),
		s.templateRoutes(),
		s.projectRoutes(),
		s.keyRoutes(),
		s.escalationRoutes(),
		s.volumeRoutes(),
		s.portRoutes(),
		s.executeRoutes(),
		s.taskRoutes(),
		s.secretRoutes(),
		s.verifyRoutes(),
	)
}

// openRoutes take none, and do their own checks.
func (s *Services) openRoutes() []route {
	return append([]route{
		{healthRoute, s.health},
		{"GET /livez", (*call).done},
		{"GET /api/backup", s.backup},
		{"PUT /api/template-uploads/{project}/{hash}", s.receiveUpload},
	}, s.volumeContentRoutes()...)
}

// Handler serves the whole API.
func (s *Services) Handler() http.Handler {
	keyed := http.NewServeMux()
	mux := http.NewServeMux()
	for _, each := range s.keyedRoutes() {
		mux.Handle(each.pattern, s.serve(s.withKey(s.audited(each.pattern, s.guarded(each)))))
		keyed.Handle(each.pattern, http.NotFoundHandler())
	}
	for _, each := range s.openRoutes() {
		mux.Handle(each.pattern, s.serve(notAtGateway(each)))
	}
	mux.Handle("/", s.serve(s.withKey(func(c *call) error { return noSuchRoute(c, keyed) })))
	return mux
}

func (s *Services) withKey(handle func(*call) error) func(*call) error {
	return func(c *call) (err error) {
		if c.caller, err = s.Keys.Authenticate(c.Context(), project.KeyIn(c.Header)); err != nil {
			return err
		}
		if c.caller, err = s.Keys.Select(c.Context(), c.caller, c.Header.Get(rest.ProjectHeader), c.Method == http.MethodGet); err != nil {
			return err
		}
		c.ctx = project.WithCaller(c.ctx, c.caller)
		return handle(c)
	}
}

// noSuchRoute tells a wrong method from a wrong path. A 404 for the first would
// read, to the SDKs, as a sandbox that is gone.
func noSuchRoute(c *call, known *http.ServeMux) error {
	probe := c.Clone(c.Context())
	for _, probe.Method = range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, pattern := known.Handler(probe); pattern != "" {
			c.w.Header().Add("Allow", probe.Method)
		}
	}
	body := respond.Describe(apierr.New(apierr.NotFound, "Cubby has no route %s %.200s", c.Method, c.URL.EscapedPath()))
	if c.w.Header().Get("Allow") != "" {
		body.Code = http.StatusMethodNotAllowed
	}
	return c.reply(body.Code, body)
}

func (s *Services) health(c *call) error {
	if s.Cluster.Draining() {
		return apierr.New(apierr.Unavailable, "this node is stopping")
	}
	if err := s.Cluster.CheckLease(); err != nil {
		return err
	}
	if s.Templates.Healthy() != nil {
		// The cause may name the host's files, and this route takes no key.
		return apierr.New(apierr.Unavailable, "the base template is not ready; `cubby template prepare base` shows why")
	}
	return c.done()
}
