// Package client calls Cubby's public API. A Client makes control calls; a
// Sandbox runs commands and moves files. Each area of the API has one file.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"cubby/internal/proto/rest"
)

// idleConnections lets a burst of parallel calls keep its connections.
const idleConnections = 256

// Client calls one server with one key. It is safe for concurrent use.
type Client struct {
	url     string
	key     string
	project string
	http    *http.Client
}

// New returns a client of the server at an http or https URL.
func New(serverURL, key string) (*Client, error) {
	u, err := url.Parse(serverURL)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, fmt.Errorf("%q is not a server's URL: write it like http://127.0.0.1:8787", serverURL)
	}
	// The probes turn a peer that has silently gone into an error within half a minute.
	dialer := net.Dialer{
		Timeout:         10 * time.Second,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4},
	}
	return &Client{url: strings.TrimRight(serverURL, "/"), key: key, http: &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         dialer.DialContext,
			ForceAttemptHTTP2:   true,
			TLSHandshakeTimeout: 10 * time.Second,
			MaxIdleConnsPerHost: idleConnections,
			IdleConnTimeout:     time.Minute,
			DisableCompression:  true,
		},
		// A sandbox can answer with a redirect, which would carry our token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// URL is the server's address, without a trailing slash.
func (c *Client) URL() string { return c.url }

// Key is the API key that the client sends.
func (c *Client) Key() string { return c.key }

// Project is the one that the client selects, or empty for its key's own.
func (c *Client) Project() string { return c.project }

// In returns the client as it acts in a project, which takes an operator's key.
func (c *Client) In(project string) *Client {
	selected := *c
	selected.project = project
	return &selected
}

func (c *Client) identify(req *http.Request) {
	req.Header.Set("X-API-Key", c.key)
	if c.project != "" {
		req.Header.Set(rest.ProjectHeader, c.project)
	}
}

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Health returns nil if sandboxes can be created.
func (c *Client) Health(ctx context.Context) error {
	return c.call(ctx, http.MethodGet, "/health", nil, nil)
}

// route fills each %s of a path with an escaped segment.
func route(format string, segments ...string) string {
	escaped := make([]any, len(segments))
	for i, segment := range segments {
		escaped[i] = url.PathEscape(segment)
	}
	return fmt.Sprintf(format, escaped...)
}

// query encodes the name and value pairs whose value is not empty.
func query(pairs ...string) url.Values {
	values := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			values.Set(pairs[i], pairs[i+1])
		}
	}
	return values
}

// call sends in as JSON and decodes the answer into out. Either may be nil.
func (c *Client) call(ctx context.Context, method, path string, in, out any) error {
	_, err := c.exchange(ctx, method, path, in, out)
	return err
}

// fetch is call for an answer of type T.
func fetch[T any](ctx context.Context, c *Client, method, path string, in any) (T, error) {
	var out T
	err := c.call(ctx, method, path, in, &out)
	return out, err
}

// fetchPages gathers every page of a list.
func fetchPages[T any](ctx context.Context, c *Client, path string, values url.Values) ([]T, error) {
	return fetchSome[T](ctx, c, path, values, 0)
}

// fetchSome stops at limit items, unless that is zero.
func fetchSome[T any](ctx context.Context, c *Client, path string, values url.Values, limit int) ([]T, error) {
	all := []T{}
	for {
		var page []T
		header, err := c.exchange(ctx, http.MethodGet, path+"?"+values.Encode(), nil, &page)
		if err != nil {
			return nil, err
		}
		all = append(all, page...)
		if limit > 0 && len(all) >= limit {
			return all[:limit], nil
		}
		next := header.Get("X-Next-Token")
		if next == "" {
			return all, nil
		}
		values.Set("nextToken", next)
	}
}

func (c *Client) exchange(ctx context.Context, method, path string, in, out any) (http.Header, error) {
	var body io.Reader
	if in != nil {
		encoded, err := json.Marshal(in)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(encoded)
	}
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return nil, err
	}
	c.identify(req)
	if in != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := c.send(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	answer, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, &UnreachableError{URL: c.url, Cause: err}
	}
	if out != nil {
		if err := json.Unmarshal(answer, out); err != nil {
			return nil, fmt.Errorf("%s does not answer like a Cubby server: %w", c.url, err)
		}
	}
	return resp.Header, nil
}

// send turns every answer but a success into an error.
func (c *Client) send(req *http.Request) (*http.Response, error) {
	req.Header.Set("User-Agent", "cubby")
	resp, err := c.http.Do(req)
	if err != nil {
		if req.Context().Err() != nil {
			return nil, req.Context().Err()
		}
		if source, ok := errors.AsType[*fs.PathError](err); ok { // The file being uploaded failed, not the server.
			return nil, source
		}
		return nil, &UnreachableError{URL: c.url, Cause: err}
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		defer func() { _ = resp.Body.Close() }()
		return nil, readError(resp)
	}
	return resp, nil
}
