// Package workdir writes a command's input files to a sandbox's working directory, and finds and reads its artifacts
// there. The agent does the work, so the host never follows a sandbox's path. The agent's responses are untrusted.
package workdir

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"

	"cubby/internal/host/agentclient"
	"cubby/internal/proto/agentapi"
)

// Dir is a sandbox's working directory. Its methods wait as long as their context allows.
type Dir struct {
	Agent *agentclient.Client
	// Path is the machine spec's Workdir, which is empty for the user's home.
	Path string
}

// Write writes files as the default user, and makes their folders.
func (d Dir) Write(ctx context.Context, files []File) error {
	for _, file := range files {
		if err := d.Put(ctx, file.Path, bytes.NewReader(file.Content)); err != nil {
			return fmt.Errorf("cannot write %.200q: %w", file.Path, err)
		}
	}
	return nil
}

// Put is Write for one file, as a stream.
func (d Dir) Put(ctx context.Context, name string, content io.Reader) error {
	reply, err := d.Agent.Fetch(ctx, http.MethodPost, d.url(name), "application/octet-stream", content)
	if err != nil {
		return err
	}
	_, _ = io.CopyN(io.Discard, reply, 4*maxPathBytes) // Keeps the connection reusable.
	_ = reply.Close()
	return nil
}

// Open reads a file. The caller must bound how much it takes.
func (d Dir) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	return d.Agent.Fetch(ctx, http.MethodGet, d.url(name), "", nil)
}

func (d Dir) url(name string) string {
	return agentclient.URL(agentapi.EnvdPort) + "/files?path=" + url.QueryEscape(path.Join(d.Path, name))
}

// Version returns a short text that changes whenever the file is written.
func (d Dir) Version(ctx context.Context, name string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, d.url(name), nil)
	if err != nil {
		return "", err
	}
	response, err := d.Agent.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("it cannot be read: the sandbox answered %d", response.StatusCode)
	}
	// The agent derives the ETag from the file's size and its time of change, in nanoseconds.
	return fmt.Sprintf("%.64s", response.Header.Get("ETag")), nil
}
