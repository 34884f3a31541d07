package client

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

const logPage = 1000

// Templates lists the project's own templates, newest first.
func (c *Client) Templates(ctx context.Context) ([]rest.Template, error) {
	return fetchPages[rest.Template](ctx, c, "/v2/templates", query())
}

// BuiltInTemplates lists the templates that every project has.
func (c *Client) BuiltInTemplates(ctx context.Context) ([]rest.Template, error) {
	return fetch[[]rest.Template](ctx, c, http.MethodGet, "/api/templates/built-in", nil)
}

// Template describes a template or a snapshot.
func (c *Client) Template(ctx context.Context, name string) (rest.Template, error) {
	return fetch[rest.Template](ctx, c, http.MethodGet, route("/v2/templates/%s", name), nil)
}

// DeleteTemplate deletes a template, or with "name:tag" one of its tags.
func (c *Client) DeleteTemplate(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, route("/templates/%s", name), nil, nil)
}

// Build is one build of a template.
type Build struct {
	client         *Client
	TemplateID, ID string
}

// Build names a build that exists.
func (c *Client) Build(templateID, buildID string) Build { return Build{c, templateID, buildID} }

// RequestBuild opens a build, which waits for its uploads and for Start.
func (c *Client) RequestBuild(ctx context.Context, request rest.NewBuild) (Build, error) {
	requested, err := fetch[rest.RequestedBuild](ctx, c, http.MethodPost, "/v3/templates", request)
	return c.Build(requested.TemplateID, requested.BuildID), err
}

// Upload sends the tar that write gives, unless the project has one with that hash.
func (b Build) Upload(ctx context.Context, hash string, write func(io.Writer) error) error {
	link, err := fetch[rest.UploadLink](ctx, b.client, http.MethodGet, route("/templates/%s/files/%s", b.TemplateID, hash), nil)
	if err != nil || link.Present {
		return err
	}
	target, err := url.Parse(link.URL)
	if err != nil {
		return err
	}
	body, pipe := io.Pipe()
	defer body.Close()
	failed := make(chan error, 1)
	go func() {
		compressed, _ := gzip.NewWriterLevel(pipe, gzip.BestSpeed) // The level is valid.
		err := write(compressed)
		if err == nil {
			err = compressed.Close()
		}
		failed <- err
		pipe.CloseWithError(err)
	}()
	// Behind a proxy, the server may not know the address that we reach it by.
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, b.client.url+target.RequestURI(), body)
	if err != nil {
		return err
	}
	response, err := b.client.send(request)
	if err == nil {
		return response.Body.Close()
	}
	body.Close()
	if cause := <-failed; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	return err
}

// Start gives the build its plan.
func (b Build) Start(ctx context.Context, plan rest.BuildPlan) error {
	return b.client.call(ctx, http.MethodPost, route("/v2/templates/%s/builds/%s", b.TemplateID, b.ID), plan, nil)
}

// Cancel ends the build as an error, unless it has ended.
func (b Build) Cancel(ctx context.Context) error {
	return b.client.call(ctx, http.MethodPost, route("/api/templates/%s/builds/%s/cancel", b.TemplateID, b.ID), nil, nil)
}

// Logs gives each entry of the build's log to read: those so far or, with
// follow, all until the build ends. It returns the last status.
func (b Build) Logs(ctx context.Context, follow bool, read func(rest.BuildLogEntry)) (rest.BuildProgress, error) {
	// A build that is all in the cache ends at once.
	pause := 2 * time.Millisecond
	for offset := 0; ; {
		values := query("logsOffset", strconv.Itoa(offset), "limit", strconv.Itoa(logPage))
		progress, err := fetch[rest.BuildProgress](ctx, b.client, http.MethodGet, route("/templates/%s/builds/%s/status?", b.TemplateID, b.ID)+values.Encode(), nil)
		for _, entry := range progress.LogEntries {
			read(entry)
		}
		if offset += len(progress.LogEntries); len(progress.LogEntries) == logPage {
			continue
		}
		if err != nil || !follow || progress.Status == rest.BuildStatusReady || progress.Status == rest.BuildStatusError {
			return progress, err
		}
		if err := wait.For(ctx, pause); err != nil {
			return progress, err
		}
		pause = min(pause*3/2, preparationPoll)
	}
}
