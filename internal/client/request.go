package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"

	"cubby/internal/proto/rest"
)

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

// call sends in, which may be nil, as JSON, and ignores the response's body.
func (c *Client) call(ctx context.Context, method, path string, in any) error {
	_, err := c.exchange(ctx, method, path, in, nil)
	return err
}

func (c *Client) delete(ctx context.Context, path string) error {
	return c.call(ctx, http.MethodDelete, path, nil)
}

// fetch is call for a response of type T.
func fetch[T any](ctx context.Context, c *Client, method, path string, in any) (out T, err error) {
	_, err = c.exchange(ctx, method, path, in, &out)
	return out, err
}

func get[T any](ctx context.Context, c *Client, path string) (T, error) {
	return fetch[T](ctx, c, http.MethodGet, path, nil)
}

func post[T any](ctx context.Context, c *Client, path string, in any) (T, error) {
	return fetch[T](ctx, c, http.MethodPost, path, in)
}

// fetchPages gathers every page of a list.
func fetchPages[T any](ctx context.Context, c *Client, path string, values url.Values) ([]T, error) {
	return fetchSome[T](ctx, c, path, values, 0)
}

// fetchSome is fetchPages that stops at limit items, unless limit is zero.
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
	header := c.credentials()
	if in != nil {
		encoded, err := json.Marshal(in)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(encoded)
		header.Set("Content-Type", "application/json")
	}
	resp, err := c.request(ctx, method, path, header, body)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	payload, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, &UnreachableError{URL: c.url, Cause: err}
	}
	if out != nil {
		if err := json.Unmarshal(payload, out); err != nil {
			return nil, fmt.Errorf("%s does not answer like a Cubby server: %w", c.url, err)
		}
	}
	return resp.Header, nil
}

func (c *Client) request(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return nil, err
	}
	req.Header = header
	return c.send(req)
}

// open returns the body of a request's response as a stream. The caller closes it.
func (c *Client) open(ctx context.Context, method, path string, header http.Header, body io.Reader) (io.ReadCloser, error) {
	resp, err := c.request(ctx, method, path, header, body)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// discardBody reads the body before it closes it, which keeps the connection reusable.
func discardBody(body io.ReadCloser, err error) error {
	if err != nil {
		return err
	}
	_, _ = io.CopyN(io.Discard, body, maxErrorBytes)
	return body.Close()
}

func decodeBody[T any](body io.ReadCloser, err error) (value T, _ error) {
	if err != nil {
		return value, err
	}
	defer body.Close()
	err = json.NewDecoder(body).Decode(&value)
	return value, err
}

// credentials returns the headers of a control-plane call. They must never be sent to a sandbox.
func (c *Client) credentials() http.Header {
	header := http.Header{"X-Api-Key": {c.key}}
	if c.project != "" {
		header.Set(rest.ProjectHeader, c.project)
	}
	return header
}

// send returns an error for any status but 2xx.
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
		defer resp.Body.Close()
		return nil, readError(resp)
	}
	return resp, nil
}
