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
	// flushDelay lets all the events of a quick cell leave in one packet.
	flushDelay        = 20 * time.Millisecond
	keepaliveInterval = 5 * time.Second
)

// stream writes a cell's events, one to a line. While the client does not read, send blocks.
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
	s.write(event)
	if !s.unflushed {
		s.unflushed = true
		s.timer.Reset(flushDelay)
	}
}

func (s *stream) write(event interpreterapi.Event) {
	if s.closed {
		return
	}
	// It cannot fail: the raw parts of an event have been parsed before.
	line, _ := json.Marshal(event)
	// The Python SDK splits lines at this character too. Go has escaped the others that it splits at.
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
		s.write(interpreterapi.Event{Type: interpreterapi.TypeKeepalive})
	}
	if s.closed = s.closed || http.NewResponseController(s.w).Flush() != nil; !s.closed {
		s.unflushed = false
		s.timer.Reset(keepaliveInterval)
	}
}

// close leaves the last flush to the end of the request.
func (s *stream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.write(interpreterapi.Event{Type: interpreterapi.TypeEnd})
	s.closed = true
	s.timer.Stop()
}
