package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"time"

	"cubby/internal/util/wait"
)

const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = 30 * time.Second
	idleTimeout    = 10 * time.Minute
	portTimeout    = 5 * time.Second
	// shutdownTimeout is how long a stopping server waits for responses in flight.
	shutdownTimeout = time.Second
)

// Failed returns the error after which the server takes no more connections. It must then be closed.
func (s *Server) Failed() <-chan error { return s.failed }

// serve handles requests in the background, until web is shut down or the listener fails.
func (s *Server) serve(web *http.Server, listener net.Listener) {
	go func() {
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			select {
			case s.failed <- fmt.Errorf("no longer listening on %s: %w", listener.Addr(), err):
			default:
			}
		}
	}()
}

// listen retries a port that is in use: a child of a killed server holds that server's socket until it execs.
func listen(address string) (socket net.Listener, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), portTimeout)
	defer cancel()
	inUse := func(err error) bool { return errors.Is(err, syscall.EADDRINUSE) }
	err = wait.Retry(ctx, wait.Backoff{Min: 50 * time.Millisecond}, inUse, func() (err error) {
		socket, err = net.Listen("tcp", address)
		return err
	})
	return socket, err
}

// An SDK puts all its streams on one connection. Each gets a small part of that
// connection's window, so that a few stalled uploads do not stall the rest.
var http2Settings = http.HTTP2Config{
	MaxConcurrentStreams: 1000, MaxReceiveBufferPerConnection: 4<<20 - 1, MaxReceiveBufferPerStream: 512 << 10,
}

func newWebServer() *http.Server {
	return &http.Server{
		HTTP2:             &http2Settings,
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
}

func shutDown(web *http.Server) error {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if web.Shutdown(ctx) != nil {
		return web.Close()
	}
	return nil
}
