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

type Build struct {
	client         *Client
	TemplateID, ID string
}

// Build returns the handle of an existing build.
func (c *Client) Build(templateID, buildID string) Build { return Build{c, templateID, buildID} }

// RequestBuild creates a build, which waits for its uploads and for Start.
func (c *Client) RequestBuild(ctx context.Context, request rest.NewBuild) (Build, error) {
	requested, err := post[rest.RequestedBuild](ctx, c, "/v3/templates", request)
	return c.Build(requested.TemplateID, requested.BuildID), err
}

// Upload sends the tar that write produces, unless the project already has a tar with that hash.
func (b Build) Upload(ctx context.Context, hash string, write func(io.Writer) error) error {
	link, err := get[rest.UploadLink](ctx, b.client, route("/templates/%s/files/%s", b.TemplateID, hash))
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
	err = discardBody(b.client.open(ctx, http.MethodPut, target.RequestURI(), http.Header{}, body))
	if err == nil {
		return nil
	}
	body.Close()
	if cause := <-failed; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	return err
}

func (b Build) Start(ctx context.Context, plan rest.BuildPlan) error {
	return b.client.call(ctx, http.MethodPost, route("/v2/templates/%s/builds/%s", b.TemplateID, b.ID), plan)
}

// Cancel makes the build fail, unless it has already ended.
func (b Build) Cancel(ctx context.Context) error {
	return b.client.call(ctx, http.MethodPost, route("/api/templates/%s/builds/%s/cancel", b.TemplateID, b.ID), nil)
}

// Logs calls read with each entry of the build's log: the entries so far or, with follow, all until the build ends. It
// returns the last status.
func (b Build) Logs(ctx context.Context, follow bool, read func(rest.BuildLogEntry)) (rest.BuildProgress, error) {
	// Polling starts fast, because a cached build ends at once, and only the node that runs it waits for that.
	pause := 2 * time.Millisecond
	for offset := 0; ; {
		values := query("logsOffset", strconv.Itoa(offset), "limit", strconv.Itoa(logPage))
		path := route("/templates/%s/builds/%s/status?", b.TemplateID, b.ID) + values.Encode()
		progress, err := get[rest.BuildProgress](ctx, b.client, path)
		for _, entry := range progress.LogEntries {
			read(entry)
		}
		offset += len(progress.LogEntries)
		if len(progress.LogEntries) == logPage {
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
