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

// Projects lists the projects that the key may see.
func (c *Client) Projects(ctx context.Context) ([]rest.Project, error) {
	return fetch[[]rest.Project](ctx, c, http.MethodGet, "/api/projects", nil)
}

// CreateProject makes a project.
func (c *Client) CreateProject(ctx context.Context, req rest.NewProject) (rest.Project, error) {
	return fetch[rest.Project](ctx, c, http.MethodPost, "/api/projects", req)
}

// ChangeQuota sets the limits in changes, and removes those whose value is nil.
func (c *Client) ChangeQuota(ctx context.Context, project string, changes rest.Quota) (rest.Project, error) {
	return fetch[rest.Project](ctx, c, http.MethodPatch, route("/api/projects/%s/quota", project), changes)
}

// DeleteProject deletes an empty project.
func (c *Client) DeleteProject(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, route("/api/projects/%s", name), nil, nil)
}

// UsageQuery selects a usage report. The server has a default for each field.
type UsageQuery struct {
	From, To, By string
	All          bool
}

// Usage reports what was used, and what it costs.
func (c *Client) Usage(ctx context.Context, q UsageQuery) (rest.UsageReport, error) {
	values := query("from", q.From, "to", q.To, "by", q.By, "all", strconv.FormatBool(q.All))
	return fetch[rest.UsageReport](ctx, c, http.MethodGet, "/api/usage?"+values.Encode(), nil)
}

// AuditQuery filters the audit log. A zero field matches all.
type AuditQuery struct {
	Actor, Action, Target, Since string
	Limit                        int
}

// Audit lists the audit log's entries, newest first.
func (c *Client) Audit(ctx context.Context, q AuditQuery) ([]rest.AuditEntry, error) {
	values := query("actor", q.Actor, "action", q.Action, "target", q.Target, "since", q.Since)
	return fetchSome[rest.AuditEntry](ctx, c, "/api/audit", values, q.Limit)
}
