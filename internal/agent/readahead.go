package agent

import (
	"io"
	"sync"
)

const readAheadBytes = 512 << 10

var readAheadBuffers = sync.Pool{New: func() any { return new([readAheadBytes]byte) }}

// readAhead turns the small reads of a chunked upload into few system calls, which are expensive under gVisor. A
// connection holds a buffer only while data is backing up.
type readAhead struct {
	// backlog is true if the last read from the source probably left more data waiting.
	backlog bool
	buffer  *[readAheadBytes]byte
	unread  []byte
}

func (r *readAhead) read(source io.Reader, into []byte) (int, error) {
	if len(r.unread) == 0 {
		// net/http detects a disconnect by reading one byte.
		if !r.backlog || len(into) == 1 || len(into) >= readAheadBytes/4 {
			count, err := source.Read(into)
			r.backlog = count == len(into)
			return count, err
		}
		r.buffer = readAheadBuffers.Get().(*[readAheadBytes]byte)
		count, err := source.Read(r.buffer[:])
		r.unread, r.backlog = r.buffer[:count], count >= len(into)
		if count == 0 {
			r.release()
			return 0, err
		}
	}
	count := copy(into, r.unread)
	r.unread = r.unread[count:]
	if len(r.unread) == 0 {
		r.release()
	}
	return count, nil
}

func (r *readAhead) release() {
	readAheadBuffers.Put(r.buffer)
	r.buffer, r.unread = nil, nil
}
