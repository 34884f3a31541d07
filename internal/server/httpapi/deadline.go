package httpapi

import (
	"io"
	"net/http"
	"time"
)

// readerTimeout is how long a stream waits for a client that has stopped reading. It can resume.
const readerTimeout = 5 * time.Minute

// deadlineWriter times out on a client that has stopped reading.
type deadlineWriter struct {
	w        http.ResponseWriter
	lastSent time.Time
}

func (d *deadlineWriter) Write(data []byte) (int, error) {
	d.lastSent = time.Now()
	_ = http.NewResponseController(d.w).SetWriteDeadline(d.lastSent.Add(readerTimeout))
	return d.w.Write(data)
}

func (d *deadlineWriter) begun() bool { return !d.lastSent.IsZero() }

// deadlineReader is a body that may take any time in all, but fails if it stalls.
type deadlineReader struct {
	body    io.Reader
	w       http.ResponseWriter
	timeout time.Duration
}

func (d deadlineReader) Read(buffer []byte) (int, error) {
	_ = http.NewResponseController(d.w).SetReadDeadline(time.Now().Add(d.timeout))
	return d.body.Read(buffer)
}

func (d deadlineReader) clearDeadline() error {
	return http.NewResponseController(d.w).SetReadDeadline(time.Time{})
}
