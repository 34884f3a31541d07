package client

import (
	"context"
	"net/http"
	"strconv"

	"cubby/internal/proto/rest"
)

// Whoami says whose key the client has, and which project it acts in.
func (c *Client) Whoami(ctx context.Context) (rest.Identity, error) {
	return fetch[rest.Identity](ctx, c, http.MethodGet, "/api/whoami", nil)
}

// Projects lists those that the key may see.
func (c *Client) Projects(ctx context.Context) ([]rest.Project, error) {
	return fetch[[]rest.Project](ctx, c, http.MethodGet, "/api/projects", nil)
}

// CreateProject makes a project.
func (c *Client) CreateProject(ctx context.Context, req rest.NewProject) (rest.Project, error) {
	return fetch[rest.Project](ctx, c, http.MethodPost, "/api/projects", req)
}

// ChangeQuota sets the bounds that changes names, and lifts those that are nil.
func (c *Client) ChangeQuota(ctx context.Context, project string, changes rest.Quota) (rest.Project, error) {
	return fetch[rest.Project](ctx, c, http.MethodPatch, route("/api/projects/%s/quota", project), changes)
}

// DeleteProject closes an empty project.
func (c *Client) DeleteProject(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, route("/api/projects/%s", name), nil, nil)
}

// UsageQuery chooses a report. The server has a default for each part.
type UsageQuery struct {
	From, To, By string
	All          bool
}

// Usage reports what was used, and what it costs.
func (c *Client) Usage(ctx context.Context, q UsageQuery) (rest.UsageReport, error) {
	values := query("from", q.From, "to", q.To, "by", q.By, "all", strconv.FormatBool(q.All))
	return fetch[rest.UsageReport](ctx, c, http.MethodGet, "/api/usage?"+values.Encode(), nil)
}

// AuditQuery narrows the audit log. Its zero fields narrow nothing.
type AuditQuery struct {
	Actor, Action, Target, Since string
	Limit                        int
}

// Audit lists entries, newest first.
func (c *Client) Audit(ctx context.Context, q AuditQuery) ([]rest.AuditEntry, error) {
	return fetchSome[rest.AuditEntry](ctx, c, "/api/audit", query("actor", q.Actor, "action", q.Action, "target", q.Target, "since", q.Since), q.Limit)
}
