package egress

import (
	"io"
	"net/http"
	"net/http/httputil"
	"strings"

	"cubby/internal/host/egress/mask"
)

// unsearchable is the reason why a response, which could hide a credential, is not forwarded.
type unsearchable string

func (u unsearchable) Error() string { return string(u) }

// serveMasked serves one request through proxy, and masks the hidden credentials in the whole response.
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
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.StatusCode == http.StatusSwitchingProtocols {
			return maskUpgrade(response, hidden)
		}
		if r.Method == http.MethodHead || response.StatusCode == http.StatusNotModified || response.ContentLength == 0 {
			return nil
		}
		masked := maskerFor(response, hidden)
		body, err := searchable(response, r.URL.Path, hidden)
		if err != nil {
			return err
		}
		response.Body = readCloser{masked(body), response.Body}
		return narrowRange(response, asked, margin)
	}
	// Headers added after the status are the trailers.
	defer maskHeader(w.Header(), hidden)
	proxy.ServeHTTP(headerMasker{w, hidden}, r)
}

type readCloser struct {
	io.Reader
	io.Closer
}

// headerMasker masks the headers of the response, and of each 1xx before it.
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
func maskerFor(response *http.Response, hidden mask.Set) func(io.Reader) io.Reader {
	switch kind := strings.ToLower(response.Header.Get("Content-Type")); {
	case response.ContentLength > 0 || response.StatusCode == http.StatusPartialContent:
		// The rest of the body arrives without any action by the client.
		return hidden.Reader
	case strings.HasPrefix(kind, "application/grpc"), strings.HasPrefix(kind, "application/connect+"):
		return hidden.Messages
	}
	return hidden.Live
}

func maskUpgrade(response *http.Response, hidden mask.Set) error {
	conn, ok := response.Body.(io.ReadWriteCloser)
	if !ok || response.Header.Get("Sec-WebSocket-Extensions") != "" {
		return unsearchable("it switches to a protocol or an extension that was not asked for")
	}
	masked := hidden.Live
	if strings.EqualFold(response.Header.Get("Upgrade"), "websocket") {
		masked = hidden.WebSocket
	}
	maskHeader(response.Header, hidden)
	response.Status, response.Body = hidden.Apply(response.Status), maskedConn{conn, masked(conn)}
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
