package rpc

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

const defaultKeepalive = 90 * time.Second

type flusherKey struct{}

// heldWriter ignores the flush that Connect asks for after each message.
type heldWriter struct{ http.ResponseWriter }

func (heldWriter) Flush() {}

// Batched makes a service's streams flush only when their Pacer is about to
// wait, so that messages which are ready together cost one write.
func Batched(service http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := context.WithValue(r.Context(), flusherKey{}, w)
		service.ServeHTTP(heldWriter{w}, r.WithContext(ctx))
	})
}

// Pacer does the waiting of one server stream.
type Pacer struct {
	interval  time.Duration
	keepalive func() error
}

// NewPacer returns a pacer that calls keepalive after each spell of silence,
// as long as the request's header asks for.
func NewPacer(header http.Header, keepalive func() error) Pacer {
	interval := defaultKeepalive
	if seconds, err := strconv.ParseUint(header.Get("Keepalive-Ping-Interval"), 10, 31); err == nil && seconds > 0 {
		interval = time.Duration(seconds) * time.Second
	}
	return Pacer{interval: interval, keepalive: keepalive}
}

// Wait returns once it receives from ready, or the request is over.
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

// Wake signals on a channel with room for one, unless a signal is waiting there.
func Wake(ready chan<- struct{}) {
	select {
	case ready <- struct{}{}:
	default:
	}
}
