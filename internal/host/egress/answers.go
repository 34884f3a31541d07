package egress

import (
	"io"
	"net/http"
	"net/http/httputil"
	"strings"

	"cubby/internal/host/egress/mask"
)

// unsearchable says why an answer, which could hide a credential, is not passed on.
type unsearchable string

func (u unsearchable) Error() string { return string(u) }

// serveMasked has a proxy serve one request, and masks the set in all of the answer.
func serveMasked(proxy httputil.ReverseProxy, hidden mask.Set, w http.ResponseWriter, r *http.Request) {
	if len(hidden) == 0 {
		proxy.ServeHTTP(w, r)
		return
	}
	var asked *byteRange
	rewrite, margin := proxy.Rewrite, int64(hidden.Longest())
	proxy.Rewrite = func(r *httputil.ProxyRequest) {
		rewrite(r)
		r.Out.Header.Set("Accept-Encoding", "identity")
		r.Out.Header.Del("Sec-WebSocket-Extensions")
		asked = widenRange(r.Out, margin)
	}
	proxy.ModifyResponse = func(answer *http.Response) error {
		if answer.StatusCode == http.StatusSwitchingProtocols {
			return maskUpgrade(answer, hidden)
		}
		if r.Method == http.MethodHead || answer.StatusCode == http.StatusNotModified || answer.ContentLength == 0 {
			return nil
		}
		masked := maskerFor(answer, hidden)
		body, err := searchable(answer, r.URL.Path, hidden)
		if err != nil {
			return err
		}
		answer.Body = readCloser{masked(body), answer.Body}
		return narrowRange(answer, asked, margin)
	}
	// What is added after the status is the trailers.
	defer maskHeader(w.Header(), hidden)
	proxy.ServeHTTP(headerMasker{w, hidden}, r)
}

type readCloser struct {
	io.Reader
	io.Closer
}

// headerMasker masks the headers of the answer, and of each 1xx before it.
type headerMasker struct {
	http.ResponseWriter
	hidden mask.Set
}

func (w headerMasker) WriteHeader(status int) {
	maskHeader(w.Header(), w.hidden)
	w.ResponseWriter.WriteHeader(status)
}

func (w headerMasker) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func maskHeader(header http.Header, hidden mask.Set) {
	for name, values := range header {
		if hidden.InAnyCase(name) {
			delete(header, name)
		}
		for i, value := range values {
			values[i] = hidden.Apply(value)
		}
	}
}

// maskerFor chooses how long the possible start of a credential may be held back.
func maskerFor(answer *http.Response, hidden mask.Set) func(io.Reader) io.Reader {
	switch kind := strings.ToLower(answer.Header.Get("Content-Type")); {
	case answer.ContentLength > 0 || answer.StatusCode == http.StatusPartialContent:
		// The rest comes without the client's doing.
		return hidden.Reader
	case strings.HasPrefix(kind, "application/grpc"), strings.HasPrefix(kind, "application/connect+"):
		return hidden.Messages
	}
	return hidden.Live
}

func maskUpgrade(answer *http.Response, hidden mask.Set) error {
	conn, ok := answer.Body.(io.ReadWriteCloser)
	if !ok || answer.Header.Get("Sec-WebSocket-Extensions") != "" {
		return unsearchable("it switches to a protocol or an extension that was not asked for")
	}
	masked := hidden.Live
	if strings.EqualFold(answer.Header.Get("Upgrade"), "websocket") {
		masked = hidden.WebSocket
	}
	maskHeader(answer.Header, hidden)
	answer.Status, answer.Body = hidden.Apply(answer.Status), maskedConn{conn, masked(conn)}
	return nil
}

type maskedConn struct {
	io.WriteCloser
	io.Reader
}

// CloseWrite passes a half-close on, as the proxy would to the bare connection.
func (c maskedConn) CloseWrite() error {
	if conn, ok := c.WriteCloser.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}
