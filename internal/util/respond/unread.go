package respond

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"cubby/internal/util/jsonbody"
)

// unreadTimeout is for the rest of a body that a handler has left unread.
const unreadTimeout = 5 * time.Second

// BoundUnreadBodies keeps a body that stops from holding its connection for ever.
// net/http reads what a handler has left of one, with no deadline.
func BoundUnreadBodies(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength == 0 || r.ProtoMajor != 1 {
			next.ServeHTTP(w, r)
			return
		}
		controller := http.NewResponseController(w)
		// Its response may be long, and so begin before the handler returns.
		if r.Method == http.MethodGet {
			_ = controller.SetReadDeadline(time.Now().Add(jsonbody.Timeout))
		}
		body, watched := &watchedBody{ReadCloser: r.Body}, *r
		watched.Body = body
		next.ServeHTTP(w, &watched)
		// After the body's end, net/http would take a deadline that passes for a client that has left.
		if !body.ended.Load() {
			_ = controller.SetReadDeadline(time.Now().Add(unreadTimeout))
			body.withdraw()
		}
	})
}

// WhileReading lets a proxied response start before its request has ended. It is not for
// a response of our own: with the body left unread, net/http would drop the next request on the connection.
func WhileReading(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	// What is left of the body could be taken for the next request.
	if body, watched := r.Body.(*watchedBody); watched && !body.ended.Load() {
		w.Header().Set("Connection", "close")
	}
}

type watchedBody struct {
	io.ReadCloser
	ended atomic.Bool

	reading   sync.Mutex
	withdrawn bool
}

func (b *watchedBody) Read(buffer []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	if b.withdrawn {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.ReadCloser.Read(buffer)
	if err != nil {
		b.ended.Store(true)
	}
	return n, err
}

// withdraw waits out a proxy's read. To end that itself, net/http would lift the deadline.
func (b *watchedBody) withdraw() {
	b.reading.Lock()
	defer b.reading.Unlock()
	b.withdrawn = true
}
