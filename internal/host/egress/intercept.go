package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strconv"
	"syscall"

	"cubby/internal/host/egress/mask"
	"cubby/internal/service/project"
	"cubby/internal/util/apierr"
	"cubby/internal/util/hostname"
	"cubby/internal/util/respond"
)

// forwardingHeaders are what a reverse proxy drops. The gateway is no hop, so it keeps them.
var forwardingHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

// proxyRequests carries a connection request by request, and only to the host that was admitted.
func (g *SandboxProxy) proxyRequests(ctx context.Context, client *overheard, a *admission) {
	transport := g.transportTo(ctx, a)
	defer transport.CloseIdleConnections()
	scheme, secure := "http", (*tls.Config)(nil)
	if a.protocol == overTLS {
		scheme, secure = "https", g.authority.serverTLS(a.name)
	}
	proxy := httputil.ReverseProxy{
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = scheme, a.destination.String(), r.In.URL.RawQuery
			for _, name := range forwardingHeaders {
				if values, sent := r.In.Header[name]; sent {
					r.Out.Header[name] = values
				}
			}
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			g.recordFailure(r.Context(), a, err)
			refuse(w, http.StatusBadGateway, a, describeFailure(err))
		},
	}
	g.serveHTTP(ctx, client, secure, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t := g.tenancy.Load()
		status, v := checkRequest(a, r, transport.Proxy != nil)
		var imposed http.Header
		var hidden mask.Set
		if v.allowed {
			var err error
			if imposed, hidden, err = g.headersFor(t, a, r); apierr.IsOutage(err) {
				respond.AdviseRetry(w, err)
				refuse(w, http.StatusServiceUnavailable, a, deny("%v", err))
				return
			} else if err != nil {
				status, v = http.StatusForbidden, deny("%v", err)
			}
		}
		if !v.allowed {
			g.record(t, a.attempt, v)
			refuse(w, status, a, v)
			return
		}
		// They are set last, or the request could have one dropped by naming it in Connection.
		own := proxy
		own.Rewrite = func(r *httputil.ProxyRequest) {
			proxy.Rewrite(r)
			maps.Copy(r.Out.Header, imposed)
		}
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 needs no asking.
		w.Header()["Content-Type"] = nil                     // or one would be guessed
		serveMasked(own, hidden, w, r)
	}))
}

func (g *SandboxProxy) transportTo(flowCtx context.Context, a *admission) *http.Transport {
	transport := &http.Transport{
		TLSClientConfig:        g.clientTLS(),
		TLSHandshakeTimeout:    dialTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		MaxConnsPerHost:        8,
		MaxResponseHeaderBytes: maxAnswerHeaderBytes,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerConnection: 4 * streamWindow, MaxReceiveBufferPerStream: 4 * streamWindow},
	}
	dial := func(ctx context.Context, _ string) (net.Conn, error) { return g.dial(ctx, a) }
	if a.protocol == overHTTP && a.proxy.Address == "" {
		// Few proxies allow a tunnel to port 80.
		if proxy := g.Dialer.upstream("http", a.destination.String()); proxy != nil {
			transport.Proxy, dial = http.ProxyURL(proxy), g.Dialer.resolver.dial
		}
	}
	transport.DialContext = func(_ context.Context, _, address string) (net.Conn, error) {
		conn, err := dial(flowCtx, address)
		if err != nil {
			return nil, err
		}
		return &flowConn{conn, context.AfterFunc(flowCtx, func() { conn.Close() })}, nil
	}
	return transport
}

// flowConn ends no later than its flow.
type flowConn struct {
	net.Conn
	forget func() bool
}

func (c *flowConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

// checkRequest keeps a request to the host that its connection was admitted for. A denial comes with a status.
func checkRequest(a *admission, r *http.Request, viaProxy bool) (int, verdict) {
	name, _ := hostname.Clean(hostOf(r))
	switch {
	case r.Method == http.MethodTrace || r.Method == http.MethodConnect:
		// One would echo the headers, and the other leave the host.
		return http.StatusMethodNotAllowed, deny("TRACE and CONNECT are not passed on")
	case r.URL.Opaque != "":
		// It would be sent as it is, and could hold the URL of any host.
		return http.StatusBadRequest, deny("a request's target is neither a path nor a URL")
	case name != a.name:
		return http.StatusMisdirectedRequest, deny("a request named another host than its connection did")
	case viaProxy && cmp.Or((&url.URL{Host: r.Host}).Port(), strconv.Itoa(httpPort)) != strconv.Itoa(int(a.port)):
		// A proxy is asked for the port that the request names.
		return http.StatusMisdirectedRequest, deny("a request named another port than its connection did")
	}
	return 0, allow("")
}

// headersFor gives the headers that a request is to get, and what to mask in its answer.
// That is all of the host's credentials, since it may show another request than this.
func (g *SandboxProxy) headersFor(t *tenancy, a *admission, r *http.Request) (http.Header, mask.Set, error) {
	imposed := http.Header{}
	if a.protocol != overTLS {
		return imposed, nil, nil
	}
	var credentials []string
	if login := t.sources.logins[a.destination.String()]; login != "" {
		credentials = credentialsIn("Authorization", login, nil)
		if r.Method == http.MethodGet || r.Method == http.MethodHead {
			imposed.Set("Authorization", login)
		}
	}
	_, headers, _ := hostname.Lookup(t.Rules, a.name)
	for name, text := range headers {
		withheld := project.HasRandomized(text) && r.Header.Get(name) != text
		value, secrets, err := g.Secrets.Expand(r.Context(), t.Project, a.name, text, t.UnboundSecrets)
		if err != nil && (!withheld || apierr.IsOutage(err)) {
			return nil, nil, fmt.Errorf("the rule cannot set %s: %w", name, err)
		}
		credentials = append(credentials, credentialsIn(name, value, secrets)...)
		if withheld {
			r.Header.Del(name)
			imposed.Del(name)
		} else {
			imposed.Set(name, value)
		}
	}
	return imposed, mask.New(g.sent.with(a.name, credentials)...), nil
}

func refuse(w http.ResponseWriter, status int, a *admission, v verdict) {
	http.Error(w, fmt.Sprintf("Cubby's gateway, for %s: %s", a.name, v.reason), status)
}

// describeFailure is in words of our own, since an error may quote a header or name the host's network.
func describeFailure(err error) verdict {
	if refused, ok := errors.AsType[*apierr.Error](err); ok && refused.Kind == apierr.Forbidden {
		return deny("egressProxy: %v", refused)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return deny("the certificate cannot be verified (see cubby serve --ca-cert)")
	}
	if why, ok := errors.AsType[unsearchable](err); ok {
		return deny("the answer cannot be searched for secrets: %v", why)
	}
	if refused, ok := errors.AsType[proxyError](err); ok {
		return allow("allowed, but %.200v", refused)
	}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return allow("allowed, but the host refused the connection")
	case errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EHOSTUNREACH):
		return allow("allowed, but the server has no route to it")
	case os.IsTimeout(err) || errors.Is(err, context.DeadlineExceeded):
		return allow("allowed, but the host did not answer in time")
	}
	return allow("allowed, but the exchange with the host failed")
}
