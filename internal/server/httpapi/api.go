// Package httpapi serves the REST API that api/openapi describes. routes.go has the table of routes, and serve.go the
// steps of every request. A handler decodes the request, calls a service or reads the database, and encodes the response.
package httpapi

import (
	"net/http"
	"net/url"

	"cubby/internal/cluster"
	"cubby/internal/host/capacity"
	"cubby/internal/host/egress"
	"cubby/internal/host/machine"
	"cubby/internal/host/pool"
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
	Store    *db.Store
	Backup   *backup.Source
	Keys     *project.Keys
	Secrets  *project.Secrets
	Metering *project.Metering
	Tokens   project.Tokens
	// Sandboxes is the whole stack, with Profiles on top.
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
	// Cluster is nil on a single server.
	Cluster *cluster.Node
	// Public has the scheme and domain of sandboxes' URLs, if the operator named a domain.
	Public url.URL
}

func (s *Services) Handler() http.Handler {
	mux, keyed := http.NewServeMux(), http.NewServeMux()
	for _, each := range s.routes() {
		mux.Handle(each.pattern, s.serve(each))
		if each.takesKey() {
			keyed.Handle(each.pattern, http.NotFoundHandler())
		}
	}
	mux.Handle("/", s.serve(route{access: anyCaller, handle: func(c *call) error { return noSuchRoute(c, keyed) }}))
	return mux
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
