package rpc

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

const defaultKeepalive = 90 * time.Second

type flusherKey struct{}

// noFlushWriter ignores the flush that Connect requests after each message.
type noFlushWriter struct{ http.ResponseWriter }

func (noFlushWriter) Flush() {}

// Batched makes a service's streams flush only when their Pacer is about to
// wait, so that messages which are ready together cost one write.
func Batched(service http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := context.WithValue(r.Context(), flusherKey{}, w)
		service.ServeHTTP(noFlushWriter{w}, r.WithContext(ctx))
	})
}

// Pacer flushes one server stream and sends its keepalives while the stream waits for events.
type Pacer struct {
	interval  time.Duration
	keepalive func() error
}

// NewPacer returns a pacer that calls keepalive whenever the stream has been idle for the interval in the request's
// header.
func NewPacer(header http.Header, keepalive func() error) Pacer {
	interval := defaultKeepalive
	if seconds, err := strconv.ParseUint(header.Get("Keepalive-Ping-Interval"), 10, 31); err == nil && seconds > 0 {
		interval = time.Duration(seconds) * time.Second
	}
	return Pacer{interval: interval, keepalive: keepalive}
}

// Wait blocks until it receives from ready or ctx ends.
func (p Pacer) Wait(ctx context.Context, ready <-chan struct{}) error {
	select {
	case <-ready:
		return ctx.Err()
	default:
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
		case <-time.After(p.interval):
			if err := p.keepalive(); err != nil {
				return err
			}
		}
	}
}
