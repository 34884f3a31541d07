package client

import (
	"context"
	"net/http"
	"strconv"

	"cubby/internal/proto/rest"
)

// Whoami says whose key the client has, and which project it acts in.
func (c *Client) Whoami(ctx context.Context) (rest.Identity, error) {
	return get[rest.Identity](ctx, c, "/api/whoami")
}

// Projects lists the projects that the key may see.
func (c *Client) Projects(ctx context.Context) ([]rest.Project, error) {
	return get[[]rest.Project](ctx, c, "/api/projects")
}

func (c *Client) CreateProject(ctx context.Context, req rest.NewProject) (rest.Project, error) {
	return post[rest.Project](ctx, c, "/api/projects", req)
}

// ChangeQuota sets the limits in changes, and removes those whose value is nil.
func (c *Client) ChangeQuota(ctx context.Context, project string, changes rest.Quota) (rest.Project, error) {
	return fetch[rest.Project](ctx, c, http.MethodPatch, route("/api/projects/%s/quota", project), changes)
}

// DeleteProject deletes an empty project.
func (c *Client) DeleteProject(ctx context.Context, name string) error {
	return c.delete(ctx, route("/api/projects/%s", name))
}

// UsageQuery selects a usage report. The server has a default for each field.
type UsageQuery struct {
	From, To, By string
	All          bool
}

// Usage reports what was used, and what it costs.
func (c *Client) Usage(ctx context.Context, q UsageQuery) (rest.UsageReport, error) {
	values := query("from", q.From, "to", q.To, "by", q.By, "all", strconv.FormatBool(q.All))
	return get[rest.UsageReport](ctx, c, "/api/usage?"+values.Encode())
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

// CreateKey makes an API key. Only this response holds the key's text.
func (c *Client) CreateKey(ctx context.Context, req rest.NewKey) (rest.Key, error) {
	return post[rest.Key](ctx, c, "/api/keys", req)
}

// Keys lists the keys that are not revoked.
func (c *Client) Keys(ctx context.Context) ([]rest.Key, error) {
	return get[[]rest.Key](ctx, c, "/api/keys")
}

func (c *Client) RevokeKey(ctx context.Context, name string) error {
	return c.delete(ctx, route("/api/keys/%s", name))
}

// Profiles lists the profiles that this client's key may use, its default first.
func (c *Client) Profiles(ctx context.Context) ([]rest.Profile, error) {
	return get[[]rest.Profile](ctx, c, "/api/profiles")
}
