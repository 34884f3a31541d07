package egress

import (
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"

	"cubby/internal/egress/mask"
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
		body, err := decoded(answer)
		if err != nil {
			return err
		}
		answer.Body = readCloser{hidden.Reader(body), answer.Body}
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

// decoded undoes the compression that a host has applied unasked. It decodes only
// as fast as the sandbox reads, so a body that expands hugely takes no more memory.
func decoded(answer *http.Response) (io.Reader, error) {
	var open func() (io.Reader, error)
	switch body := answer.Body; strings.ToLower(strings.Join(answer.Header.Values("Content-Encoding"), ",")) {
	case "", "identity":
		return body, nil
	case "gzip", "x-gzip":
		open = func() (io.Reader, error) { return gzip.NewReader(body) }
	case "deflate":
		open = func() (io.Reader, error) { return zlib.NewReader(body) }
	default:
		return nil, unsearchable("its Content-Encoding is neither gzip nor deflate")
	}
	if answer.StatusCode == http.StatusPartialContent {
		return nil, unsearchable("it is a range of a compressed body")
	}
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-MD5", "Content-Digest", "Repr-Digest", "Accept-Ranges"} {
		answer.Header.Del(name)
	}
	answer.ContentLength = -1
	return lazyReader(sync.OnceValues(open)), nil
}

// lazyReader opens at the first read, so that headers do not wait for the body's first bytes.
type lazyReader func() (io.Reader, error)

func (open lazyReader) Read(into []byte) (int, error) {
	reader, err := open()
	if err != nil {
		return 0, err
	}
	return reader.Read(into)
}

func maskUpgrade(answer *http.Response, hidden mask.Set) error {
	conn, ok := answer.Body.(io.ReadWriteCloser)
	if !ok || answer.Header.Get("Sec-WebSocket-Extensions") != "" {
		return unsearchable("it switches to a protocol or an extension that was not asked for")
	}
	masked := hidden.Reader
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
