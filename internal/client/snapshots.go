package client

import (
	"context"
	"net/http"

	"cubby/internal/proto/rest"
)

// Pause saves a sandbox to disk and stops it. It returns status 409 if the sandbox is already paused.
func (c *Client) Pause(ctx context.Context, id string, req rest.PauseRequest) error {
	return c.call(ctx, http.MethodPost, route("/sandboxes/%s/pause", id), req)
}

// Fork starts copies of a running sandbox. Each copy succeeds or fails by itself.
func (c *Client) Fork(ctx context.Context, id string, req rest.ForkRequest) ([]rest.ForkResult, error) {
	return post[[]rest.ForkResult](ctx, c, route("/sandboxes/%s/fork", id), req)
}

// CreateSnapshot saves a sandbox, which keeps running.
func (c *Client) CreateSnapshot(ctx context.Context, id string, req rest.SnapshotRequest) (rest.Snapshot, error) {
	return post[rest.Snapshot](ctx, c, route("/sandboxes/%s/snapshots", id), req)
}

// Snapshots lists snapshots, newest first. An empty sandboxID or name matches all.
func (c *Client) Snapshots(ctx context.Context, sandboxID, name string) ([]rest.Snapshot, error) {
	return fetchPages[rest.Snapshot](ctx, c, "/snapshots", query("sandboxID", sandboxID, "name", name))
}

// Rollback returns a sandbox to a snapshot, under the same id.
func (c *Client) Rollback(ctx context.Context, id, snapshotID string) (rest.SandboxDetail, error) {
	req := rest.RollbackRequest{SnapshotID: snapshotID}
	return post[rest.SandboxDetail](ctx, c, route("/api/sandboxes/%s/rollback", id), req)
}

type DiffOptions struct {
	Since string // A snapshot; empty means the sandbox's template.
	Path  string // An absolute path; empty means all files.
	Patch bool   // Also return a patch of text files.
}

// Diff lists the files that a sandbox has added, changed and removed.
func (c *Client) Diff(ctx context.Context, id string, options DiffOptions) (rest.Diff, error) {
	values := query("since", options.Since, "path", options.Path)
	if options.Patch {
		values.Set("patch", "true")
	}
	return get[rest.Diff](ctx, c, route("/api/sandboxes/%s/diff", id)+"?"+values.Encode())
}
