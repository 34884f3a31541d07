// Package client calls Cubby's public API. A Client makes control-plane calls; a Sandbox runs commands and moves files.
// Each area of the API has one file.
package client

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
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
	// TCP keep-alive probes turn a peer that has silently gone into an error within half a minute.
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
		// A sandbox can respond with a redirect, which would carry our token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// URL is the server's address, without a trailing slash.
func (c *Client) URL() string { return c.url }

func (c *Client) Key() string { return c.key }

// Project returns the project that the client selects, or "" for its key's own project.
func (c *Client) Project() string { return c.project }

// In returns a copy of the client that acts in a project, which needs an operator's key.
func (c *Client) In(project string) *Client {
	selected := *c
	selected.project = project
	return &selected
}

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// DialWith makes a client from New use dial for its connections, and no proxy. Call it before the first request.
func (c *Client) DialWith(dial func(ctx context.Context, network, address string) (net.Conn, error)) {
	transport := c.http.Transport.(*http.Transport)
	transport.DialContext, transport.Proxy = dial, nil
}
