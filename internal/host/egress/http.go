package egress

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	headerTimeout          = 30 * time.Second
	idleTimeout            = 10 * time.Minute
	maxHeaderBytes         = 64 << 10
	maxResponseHeaderBytes = 256 << 10
	// maxRequests bounds the requests that a sandbox has open, over all its connections.
	maxRequests = 512
	// maxStreams and streamWindow bound what one HTTP/2 connection holds of the server's memory.
	maxStreams   = 100
	streamWindow = 256 << 10
)

var discardLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)

// serveHTTP serves one connection, inside TLS if there is a config, and returns when it is closed.
func (p *SandboxProxy) serveHTTP(ctx context.Context, conn net.Conn, secure *tls.Config, handler http.Handler) {
	next := make(chan net.Conn, 1)
	// http.Server does not report the close of a hijacked connection.
	only := &hookedConn{conn, sync.OnceFunc(func() { close(next) })}
	if secure == nil {
		next <- only
	} else {
		next <- tls.Server(only, secure)
	}
	server := &http.Server{
		Handler:           p.bounded(handler),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          discardLog,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReceiveBufferPerConnection: streamWindow,
			MaxReceiveBufferPerStream: streamWindow,
		},
	}
	// A handler may be waiting for the very lock under which the proxy is being closed.
	defer context.AfterFunc(ctx, func() { reset(conn); only.Close() })()
	_ = server.Serve(oneListener{only, next}) // It always ends with an error.
}

func (p *SandboxProxy) bounded(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer p.requests.Add(-1)
		if p.requests.Add(1) > maxRequests {
			http.Error(w, fmt.Sprintf("Cubby's gateway: a sandbox may have %d requests open at most", maxRequests),
				http.StatusTooManyRequests)
			return
		}
		handler.ServeHTTP(w, r)
	})
}

// hookedConn is a connection that calls onClose after each Close.
type hookedConn struct {
	net.Conn
	onClose func()
}

func (c *hookedConn) Close() error {
	defer c.onClose()
	return c.Conn.Close()
}

// oneListener accepts one connection, and closes with it.
type oneListener struct {
	net.Conn
	next <-chan net.Conn
}

func (l oneListener) Addr() net.Addr { return l.LocalAddr() }

func (l oneListener) Accept() (net.Conn, error) {
	if conn, open := <-l.next; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}
