// Package agentclient is the server's client of one machine's agent. Every response is untrusted, so its size is bounded.
package agentclient

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/host/runtime"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/controlpb"
	"cubby/internal/proto/controlpb/controlpbconnect"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/proto/processpb/processpbconnect"
	"cubby/internal/util/apierr"
	"cubby/internal/util/wait"
)

const (
	maxMessageBytes = 4 << 20
	maxHeaderBytes  = 256 << 10
	maxErrorBytes   = 4 << 10
	dialTimeout     = 30 * time.Second
)

// Client reaches a machine's agent and its other ports.
type Client struct {
	link         runtime.Link
	pendingDials atomic.Int32
	roundTripper http.RoundTripper
	// HaltedSince, if set, reports whether the machine has been halted to wait for host memory since the given time.
	HaltedSince func(time.Time) bool
	// Transport reaches any port of the machine, addressed as by URL.
	Transport *http.Transport
	// DirectTransport is Transport without the ports that are bound only to the machine's loopback.
	DirectTransport *http.Transport
	Control         controlpbconnect.ControlClient
	Processes       processpbconnect.ProcessClient
	Jobs            jobpbconnect.JobsClient
}

// URL returns the base URL of a machine's port. It is the same for every machine: the transport selects the machine.
func URL(port int) string { return "http://" + Address(port) }

// Address returns the host and port that URL uses.
func Address(port int) string { return net.JoinHostPort(agentapi.GuestIP, strconv.Itoa(port)) }

// New returns a client that works until the link is closed.
func New(link runtime.Link) *Client {
	c := NewRemote(nil)
	c.link, c.Transport, c.DirectTransport = link, newTransport(c.Dial), newTransport(c.dialDirect)
	c.roundTripper = c.Transport
	return c
}

// NewRemote returns a client for a machine on another node. It can call the agent, but has no Dial and no transports.
func NewRemote(roundTripper http.RoundTripper) *Client {
	c := &Client{roundTripper: roundTripper}
	bounded := connect.WithClientOptions(connect.WithReadMaxBytes(maxMessageBytes),
		connect.WithAcceptCompression("gzip", nil, nil))
	c.Control = controlpbconnect.NewControlClient(c, URL(agentapi.ControlPort), bounded)
	c.Processes = processpbconnect.NewProcessClient(c, URL(agentapi.EnvdPort), bounded)
	c.Jobs = jobpbconnect.NewJobsClient(c, URL(agentapi.EnvdPort), bounded)
	return c
}

func newTransport(dial func(ctx context.Context, port int) (runtime.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			_, digits, _ := net.SplitHostPort(address)
			port, _ := strconv.Atoi(digits)
			return dial(ctx, port)
		},
		// The link leads to one machine only, so a certificate could prove nothing more.
		TLSClientConfig:        &tls.Config{ServerName: "localhost", InsecureSkipVerify: true}, //nolint:gosec // See above.
		TLSHandshakeTimeout:    dialTimeout,
		DisableCompression:     true,
		MaxIdleConns:           32,
		MaxIdleConnsPerHost:    16,
		MaxResponseHeaderBytes: maxHeaderBytes,
		// A chunk of an upload then goes, with its framing, in one packet and not three.
		WriteBufferSize: 33 << 10,
	}
}

// Do sends a request to the machine. It follows no redirect.
func (c *Client) Do(request *http.Request) (*http.Response, error) {
	return c.roundTripper.RoundTrip(request)
}

// AwaitListening waits until the agent of a machine that has just booted accepts calls on both of its ports.
func (c *Client) AwaitListening(ctx context.Context) error {
	for {
		// The control port is the last to open.
		_, err := c.Control.Usage(ctx, &controlpb.UsageRequest{})
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
		if wait.For(ctx, 2*time.Millisecond) != nil {
			return context.Cause(ctx)
		}
	}
}

// Ping checks that the agent responds, and leaves a connection open for the next request.
func (c *Client) Ping(ctx context.Context) error {
	return c.expectNoContent(ctx, http.MethodGet, URL(agentapi.EnvdPort)+"/health", nil)
}

// ApplyLayer writes saved files over the root file system of a machine that has just booted.
func (c *Client) ApplyLayer(ctx context.Context, layer io.Reader) error {
	return c.expectNoContent(ctx, http.MethodPut, URL(agentapi.ControlPort)+"/layer", layer)
}

func (c *Client) expectNoContent(ctx context.Context, method, url string, body io.Reader) error {
	response, err := c.send(ctx, method, url, "", body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		cause, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return fmt.Errorf("the agent answered %d: %q", response.StatusCode, cause)
	}
	return nil
}

// Fetch sends an HTTP request to the agent's file or interpreter routes, and returns the body of a 200 response. Any
// other status below 500 becomes an apierr.Invalid error.
func (c *Client) Fetch(ctx context.Context, method, url, contentType string, body io.Reader) (io.ReadCloser, error) {
	response, err := c.send(ctx, method, url, contentType, body)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes))
	var agentErr struct{ Message string }
	// The file routes send errors as JSON, and the interpreter as plain text.
	if json.Unmarshal(text, &agentErr) != nil {
		agentErr.Message = string(bytes.TrimSpace(text))
	}
	if response.StatusCode < http.StatusInternalServerError {
		return nil, apierr.New(apierr.Invalid, "%s", agentErr.Message)
	}
	return nil, errors.New(agentErr.Message)
}

func (c *Client) send(ctx context.Context, method, url, contentType string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return nil, err
	}
	if body != nil && contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	return c.Do(request)
}
