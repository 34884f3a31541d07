package interpreter

import (
	"bytes"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"cubby/internal/proto/interpreterapi"
)

const (
	// flushDelay lets all the events of a quick cell go out in one packet.
	flushDelay        = 20 * time.Millisecond
	keepaliveInterval = 5 * time.Second
)

// stream writes a cell's events as NDJSON. send blocks while the client does not read.
type stream struct {
	mu        sync.Mutex
	w         http.ResponseWriter
	timer     *time.Timer
	unflushed bool
	closed    bool
}

func openStream(w http.ResponseWriter) *stream {
	w.Header().Set("Content-Type", "application/x-ndjson")
	s := &stream{w: w, unflushed: true}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(flushDelay, s.flush)
	return s
}

func (s *stream) send(event interpreterapi.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeLocked(event)
	if !s.unflushed {
		s.unflushed = true
		s.timer.Reset(flushDelay)
	}
}

func (s *stream) writeLocked(event interpreterapi.Event) {
	if s.closed {
		return
	}
	// Marshal cannot fail: the raw JSON in an event has already been parsed.
	line, _ := json.Marshal(event)
	// The Python SDK also splits lines at U+0085. Go already escapes the SDK's other line separators.
	if nextLine := []byte("\u0085"); bytes.Contains(line, nextLine) {
		line = bytes.ReplaceAll(line, nextLine, []byte(`\u0085`))
	}
	_, err := s.w.Write(append(line, '\n'))
	s.closed = err != nil
}

func (s *stream) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.unflushed {
		s.writeLocked(interpreterapi.Event{Type: interpreterapi.TypeKeepalive})
	}
	if !s.closed {
		s.closed = http.NewResponseController(s.w).Flush() != nil
	}
	if !s.closed {
		s.unflushed = false
		s.timer.Reset(keepaliveInterval)
	}
}

// close leaves the last flush to the end of the request.
func (s *stream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeLocked(interpreterapi.Event{Type: interpreterapi.TypeEnd})
	s.closed = true
	s.timer.Stop()
}
