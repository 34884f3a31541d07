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
	"cubby/internal/util/apierr"
	"cubby/internal/util/hostname"
	"cubby/internal/util/respond"
)

// forwardingHeaders are dropped by httputil.ReverseProxy. The gateway is transparent, so it keeps them.
var forwardingHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

// proxyRequests carries a connection request by request, and only to the host that was admitted.
func (p *SandboxProxy) proxyRequests(ctx context.Context, client *peekedConn, a *admission) {
	transport := p.transportTo(ctx, a)
	defer transport.CloseIdleConnections()
	scheme, secure := "http", (*tls.Config)(nil)
	if a.protocol == protoTLS {
		scheme, secure = "https", p.authority.serverTLS(a.name)
	}
	p.serveHTTP(ctx, client, secure, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b := p.binding.Load()
		status, v := checkRequest(a, r, transport.Proxy != nil)
		var injected http.Header
		var hidden mask.Set
		if v.allowed {
			var err error
			if injected, hidden, err = p.headersFor(b, a, r); apierr.IsOutage(err) {
				respond.AdviseRetry(w, err)
				writeError(w, http.StatusServiceUnavailable, a, deny("%v", err))
				return
			} else if err != nil {
				status, v = http.StatusForbidden, deny("%v", err)
			}
		}
		if !v.allowed {
			p.record(b, a.attempt, v)
			writeError(w, status, a, v)
			return
		}
		proxy := httputil.ReverseProxy{Transport: transport, FlushInterval: -1, ErrorLog: discardLog}
		proxy.Rewrite = func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = scheme, a.destination.String(), r.In.URL.RawQuery
			for _, name := range forwardingHeaders {
				if values, sent := r.In.Header[name]; sent {
					r.Out.Header[name] = values
				}
			}
			// The injected headers are set last, or the request could have one dropped by naming it in Connection.
			maps.Copy(r.Out.Header, injected)
		}
		proxy.ErrorHandler = func(w http.ResponseWriter, r *http.Request, err error) {
			p.recordFailure(r.Context(), a, err)
			writeError(w, http.StatusBadGateway, a, describeFailure(err))
		}
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 is always full duplex.
		w.Header()["Content-Type"] = nil                     // This stops net/http from guessing a type.
		serveMasked(proxy, hidden, w, r)
	}))
}

func (p *SandboxProxy) transportTo(flowCtx context.Context, a *admission) *http.Transport {
	transport := &http.Transport{
		TLSClientConfig:        &tls.Config{RootCAs: p.Dialer.roots},
		TLSHandshakeTimeout:    dialTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		MaxConnsPerHost:        8,
		MaxResponseHeaderBytes: maxResponseHeaderBytes,
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerConnection: 4 * streamWindow, MaxReceiveBufferPerStream: 4 * streamWindow,
		},
	}
	dial := func(ctx context.Context, _ string) (net.Conn, error) { return p.dial(ctx, a) }
	if a.protocol == protoHTTP && a.proxy.Address == "" {
		// Few proxies allow a tunnel to port 80.
		if proxy := p.Dialer.upstream("http", a.destination.String()); proxy != nil {
			transport.Proxy, dial = http.ProxyURL(proxy), p.Dialer.resolver.dial
		}
	}
	transport.DialContext = func(_ context.Context, _, address string) (net.Conn, error) {
		conn, err := dial(flowCtx, address)
		if err != nil {
			return nil, err
		}
		// The connection ends no later than its flow.
		forget := context.AfterFunc(flowCtx, func() { conn.Close() })
		return &hookedConn{conn, func() { forget() }}, nil
	}
	return transport
}

// checkRequest confines a request to the host that its connection was admitted for. A denial comes with an HTTP status.
func checkRequest(a *admission, r *http.Request, viaProxy bool) (int, verdict) {
	name, _ := hostname.Clean(hostOf(r))
	switch {
	case r.Method == http.MethodTrace || r.Method == http.MethodConnect:
		// TRACE would echo the injected headers, and CONNECT would leave the host.
		return http.StatusMethodNotAllowed, deny("TRACE and CONNECT are not passed on")
	case r.URL.Opaque != "":
		// An opaque target is sent as it is, and could hold the URL of any host.
		return http.StatusBadRequest, deny("a request's target is neither a path nor a URL")
	case name != a.name:
		return http.StatusMisdirectedRequest, deny("a request named another host than its connection did")
	case viaProxy && cmp.Or((&url.URL{Host: r.Host}).Port(), strconv.Itoa(httpPort)) != strconv.Itoa(int(a.port)):
		// A proxy is asked for the port that the request names.
		return http.StatusMisdirectedRequest, deny("a request named another port than its connection did")
	}
	return 0, allow("")
}

// headersFor returns the headers to inject into a request, and what to mask in the response.
// It masks all of the host's credentials, since a response may show an earlier request.
func (p *SandboxProxy) headersFor(b *policyBinding, a *admission, r *http.Request) (http.Header, mask.Set, error) {
	injected := http.Header{}
	if a.protocol != protoTLS {
		return injected, nil, nil
	}
	var credentials []string
	if login := b.sources.logins[a.destination.String()]; login != "" {
		credentials = credentialsIn("Authorization", login, nil)
		if r.Method == http.MethodGet || r.Method == http.MethodHead {
			injected.Set("Authorization", login)
		}
	}
	_, headers, _ := hostname.Lookup(b.Rules, a.name)
	for name, text := range headers {
		withheld := p.Secrets.HasRandomized(text) && r.Header.Get(name) != text
		value, secrets, err := p.Secrets.Expand(r.Context(), b.Project, a.name, text, b.UnboundSecrets)
		if err != nil && (!withheld || apierr.IsOutage(err)) {
			return nil, nil, fmt.Errorf("the rule cannot set %s: %w", name, err)
		}
		credentials = append(credentials, credentialsIn(name, value, secrets)...)
		if withheld {
			r.Header.Del(name)
			injected.Del(name)
		} else {
			injected.Set(name, value)
		}
	}
	return injected, mask.New(p.sent.with(a.name, credentials)...), nil
}

func writeError(w http.ResponseWriter, status int, a *admission, v verdict) {
	http.Error(w, fmt.Sprintf("Cubby's gateway, for %s: %s", a.name, v.reason), status)
}

// describeFailure does not pass on the error's text, which may quote a header or name the host's network.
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
