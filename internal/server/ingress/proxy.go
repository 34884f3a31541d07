package ingress

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"syscall"

	"github.com/coder/websocket"

	"cubby/internal/host/agentclient"
	"cubby/internal/model"
	"cubby/internal/proto/tunnel"
	"cubby/internal/util/apierr"
	"cubby/internal/util/respond"
)

var (
	// The buffers are large because each read of a transfer is a system call.
	buffers = &respond.BufferPool{Bytes: 256 << 10}
	// Broken streams are common, and a guest must not be able to fill the log.
	quiet = log.New(io.Discard, "", 0)
)

// proxy streams a request in and its response out. If the sandbox dies meanwhile, the client's connection is cut. If
// the sandbox is only interrupted, an RPC stream ends with an error that says so.
func (i *Ingress) proxy(w http.ResponseWriter, r *http.Request, to target, network model.Network, agent *agentclient.Client) {
	proxy := httputil.ReverseProxy{
		Transport: agent.Transport,
		ErrorLog:  quiet,
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme, request.Out.URL.Host = "http", agentclient.Address(to.port)
			// The guest holds no secret, so a fork of it cannot act as its parent.
			for _, name := range []string{trafficTokenHeader, sandboxHeader, portHeader} {
				request.Out.Header.Del(name)
			}
			// Apps use this name for tokens of their own.
			if !to.ownOrigin || to.isAgent() || i.hasAccessToken(r, to.id) {
				request.Out.Header.Del(accessTokenHeader)
			}
			if !to.isAgent() {
				presentToApp(request, to.port, network)
			}
			if !to.ownOrigin || to.isAgent() {
				request.Out.Header.Del("X-API-Key")
				request.Out.Header.Del("Cookie")
			}
			if query := request.Out.URL.Query(); to.isAgent() && query.Has("signature") {
				query.Del("signature")
				request.Out.URL.RawQuery = query.Encode()
			}
		},
		ModifyResponse: func(response *http.Response) error {
			respond.WhileReading(w, r)
			confine(response.Header)
			if !to.ownOrigin || to.isAgent() {
				isolateResponse(response.Header)
			}
			if to.isAgent() && isRPCStream(response) {
				response.Body = &explainedStream{ReadCloser: response.Body, cause: func() error { return i.interruption(to) }}
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { i.explainFailure(w, r, to, err) },
	}
	if to.isAgent() {
		// Only the sandbox's owner can tie up these large buffers.
		proxy.BufferPool = buffers
	} else {
		// Even a response of known length may be meant to stream.
		proxy.FlushInterval = -1
		if network.HideLocalhostPorts {
			proxy.Transport = agent.DirectTransport
		}
	}
	proxy.ServeHTTP(w, r)
}

// isolateResponse keeps a browser from treating a sandbox's bytes as a page of the API's origin.
func isolateResponse(header http.Header) {
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("X-Content-Type-Options", "nosniff")
	for _, name := range []string{"Set-Cookie", "Service-Worker-Allowed", "Strict-Transport-Security"} {
		header.Del(name)
	}
}

// interruption returns an error if the server itself has cut the connection to a sandbox that will continue.
func (i *Ingress) interruption(to target) error {
	if !i.sandboxes.IsInterrupted(to.id) {
		return nil
	}
	return apierr.New(apierr.Unavailable, "sandbox %s was halted, saved to disk or moved to another node during the "+
		"request, and goes on; `cubby sandbox logs %[1]s` shows why", to.id).WithCode(apierr.OutcomeUnknownCode)
}

func (i *Ingress) explainFailure(w http.ResponseWriter, r *http.Request, to target, err error) {
	if interrupted := i.interruption(to); interrupted != nil {
		replyError(w, r, to, interrupted)
		return
	}
	var message string
	switch {
	case !i.sandboxes.IsRunning(to.id):
		message = fmt.Sprintf("a running sandbox %s was not found: it stopped during the request", to.id)
	case isHealthCheck(r, to):
		// The SDKs would read a 502 as a sandbox that does not run.
		replyError(w, r, to, apierr.New(apierr.Unavailable, "sandbox %s is running, but its agent does not answer", to.id))
		return
	case errors.Is(err, agentclient.ErrLoopbackHidden):
		message = fmt.Sprintf("sandbox %s is running, but the port is not open: nothing listens on 0.0.0.0:%d, "+
			"and exposeLocalhostPorts is false", to.id, to.port)
	case errors.Is(err, syscall.ECONNREFUSED):
		message = fmt.Sprintf("sandbox %s is running, but the port is not open: nothing listens on %d", to.id, to.port)
	default:
		message = fmt.Sprintf("port %d of sandbox %s closed the connection, or did not answer in HTTP", to.port, to.id)
		if !to.isAgent() {
			message += "; httpsPorts must list the ports that speak TLS, and no others"
		}
	}
	replyUnreachable(w, to, message)
}

func wantsTunnel(r *http.Request) bool {
	return r.Header.Get("Sec-WebSocket-Protocol") == tunnel.Protocol
}

// tunnel carries raw TCP for a sandbox's owner. It dials first, so that a closed port gets a plain HTTP error.
func (i *Ingress) tunnel(w http.ResponseWriter, r *http.Request, to target, agent *agentclient.Client) {
	conn, err := agent.Dial(r.Context(), to.port)
	if err != nil {
		i.explainFailure(w, r, to, err)
		return
	}
	defer conn.Close()
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{tunnel.Protocol}})
	if err == nil {
		_ = tunnel.Join(r.Context(), socket, conn) // Both ends see a reset.
	}
}
