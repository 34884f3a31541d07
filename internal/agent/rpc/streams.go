package rpc

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"
)

const defaultKeepalive = 90 * time.Second

type flusherKey struct{}

// noFlushWriter ignores the flush that Connect requests after each message.
type noFlushWriter struct{ http.ResponseWriter }

func (noFlushWriter) Flush() {}

// Batched makes a service's streams flush only when Await is about to
// block, so that messages which are ready together cost one write.
func Batched(service http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := context.WithValue(r.Context(), flusherKey{}, w)
		service.ServeHTTP(noFlushWriter{w}, r.WithContext(ctx))
	})
}

// Header returns the request's header, given the context of an RPC's handler.
func Header(ctx context.Context) http.Header {
	call, _ := connect.CallInfoForHandlerContext(ctx)
	return call.RequestHeader()
}

// Await blocks a server stream until it receives from ready or ctx ends. Meanwhile it flushes the stream, and calls
// keepalive whenever the stream has been idle for the interval in the request's header.
func Await(ctx context.Context, ready <-chan struct{}, keepalive func() error) error {
	select {
	case <-ready:
		return ctx.Err()
	default:
	}
	interval := defaultKeepalive
	if seconds, err := strconv.ParseUint(Header(ctx).Get("Keepalive-Ping-Interval"), 10, 31); err == nil && seconds > 0 {
		interval = time.Duration(seconds) * time.Second
	}
	for {
		if flusher, ok := ctx.Value(flusherKey{}).(http.Flusher); ok {
			flusher.Flush()
		}
		select {
		case <-ready:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
			if err := keepalive(); err != nil {
				return err
			}
		}
	}
}
