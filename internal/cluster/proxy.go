package cluster

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httputil"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/util/apierr"
	"cubby/internal/util/respond"
)

// Streams cannot be RPCs, and neither can the requests that a project's leader serves. They are proxied as they came.

// originHeader distinguishes a client's request from a node's own. Forward always sets it, so no client can pass for a
// node.
const originHeader = "Cubby-Origin"

// origin is what the first node knew of a request.
type origin struct {
	Hops   int    `json:"hops"`
	Client string `json:"client"`
	// Project and Sandbox name the calling sandbox, if the request came through its gateway.
	Project string `json:"project,omitempty"`
	Sandbox string `json:"sandbox,omitempty"`
}

var buffers = respond.BufferPool{Bytes: 64 << 10}

// Forward proxies a client's request to another node. After an error, nothing has been written.
func (n *Node) Forward(w http.ResponseWriter, r *http.Request, node string) (err error) {
	from := origin{Hops: Hops(r.Context()) + 1, Client: r.RemoteAddr}
	if from.Hops > maxHops {
		return apierr.ErrMoving
	}
	if caller, _ := project.CallerIn(r.Context()); caller.Sandbox != nil {
		from.Project, from.Sandbox = caller.Project, caller.Sandbox.ID
	}
	encoded, _ := json.Marshal(from) // Strings always encode.
	proxy := httputil.ReverseProxy{
		Transport: n, BufferPool: &buffers, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(request *httputil.ProxyRequest) {
			out := request.Out
			out.URL.RawQuery = r.URL.RawQuery
			out.Header.Set(originHeader, string(encoded))
			if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
				out.Header.Set("X-Forwarded-Proto", "https")
			}
		},
		ModifyResponse: func(response *http.Response) error {
			respond.WhileReading(w, r)
			for name := range response.Header {
				w.Header().Del(name)
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
	}
	ctx, sent := traceSending(To(r.Context(), node))
	proxy.ServeHTTP(w, r.WithContext(ctx))
	if err != nil && sent.Load() && r.Method != http.MethodGet && r.Method != http.MethodHead {
		return errOutcomeUnknown(node)
	}
	return err
}

func errOutcomeUnknown(node string) error {
	return apierr.New(apierr.Unavailable,
		"node %s stopped answering during the request, which may or may not have been carried out",
		model.NodeName(node)).WithCode(apierr.OutcomeUnknownCode)
}

// Handler serves the other nodes. Requests that they forward go to front, the handler of the public port.
func (n *Node) Handler(
	front http.Handler, asCaller func(ctx context.Context, project, sandbox string) (project.Caller, error),
) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		encoded := r.Header.Get(originHeader)
		if encoded == "" {
			n.mux.ServeHTTP(w, r)
			return
		}
		var from origin
		if err := json.Unmarshal([]byte(encoded), &from); err != nil {
			respond.Error(w, apierr.New(apierr.Invalid, "%s: %w", originHeader, err))
			return
		}
		ctx := withHops(r.Context(), from.Hops)
		if from.Sandbox != "" {
			caller, err := asCaller(ctx, from.Project, from.Sandbox)
			if err != nil {
				respond.Error(w, err)
				return
			}
			ctx = project.WithCaller(ctx, caller)
		}
		r = r.WithContext(ctx)
		r.Header.Del(originHeader)
		r.RemoteAddr, r.TLS = from.Client, nil
		front.ServeHTTP(w, r)
	})
}
