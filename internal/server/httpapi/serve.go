package httpapi

import (
	"cmp"
	"log/slog"
	"net/http"
	"regexp"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
	"cubby/internal/util/metrics"
	"cubby/internal/util/respond"
)

var validRequestID = regexp.MustCompile(`^[\w.:-]+$`)

// serve gives a request its id, runs it, turns its error into a response, and logs and times it.
func (s *Services) serve(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get(respond.RequestIDHeader)
		if len(id) > 128 || !validRequestID.MatchString(id) {
			id = ids.New()
			r.Header.Set(respond.RequestIDHeader, id)
		}
		w.Header().Set(respond.RequestIDHeader, id)
		began := time.Now()
		c := &call{Request: r, w: w, ctx: r.Context(), route: route, keepBody: s.Cluster != nil && route.servedBy != anyNode}
		err := c.avoidReserved(s.forwardToOwner(c, s.run(c)))
		if c.forwarded {
			return
		}
		if code := apierr.CodeOf(err); code == capacity.Code || code == model.QuotaTooSmall {
			// The SDKs would otherwise sit out three retries.
			w.Header().Set("Should-Retry", "false")
		}
		if err != nil {
			c.status = respond.Error(w, err)
		}
		status, took := cmp.Or(c.status, http.StatusOK), time.Since(began)
		metrics.Request(r.Pattern, status, took)
		c.log(id, status, took)
	}
}

// run takes a call through authentication, access control, its handler and the audit log.
func (s *Services) run(c *call) error {
	if c.route.takesKey() {
		if err := s.authenticate(c); err != nil {
			return err
		}
	}
	err := s.authorize(c)
	if err == nil {
		err = s.handleIfHere(c)
	}
	s.audit(c, err)
	return err
}

// log leaves out the query and the error, which may quote what the caller sent. Reads are many, so they are for debugging.
func (c *call) log(id string, status int, took time.Duration) {
	level := slog.LevelInfo
	if c.Method == http.MethodGet && (status < http.StatusInternalServerError || c.Pattern == healthRoute) {
		level = slog.LevelDebug
	}
	fields := []any{
		"request", id, "method", c.Method, "path", c.URL.Path[:min(len(c.URL.Path), 200)], "status", status,
		"ms", float64(took.Microseconds()) / 1000,
	}
	if c.project() != "" {
		fields = append(fields, "project", c.project(), "caller", c.caller.ID())
	}
	if c.target != "" {
		fields = append(fields, "target", c.target[:min(len(c.target), 200)])
	}
	slog.Log(c.Context(), level, "answered", fields...)
}
