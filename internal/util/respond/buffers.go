package respond

import "sync"

// BufferPool lends a reverse proxy its buffers, each of Bytes.
type BufferPool struct {
	Bytes int
	pool  sync.Pool
}

// Get returns a used buffer if there is one.
func (p *BufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, p.Bytes)
}

func (p *BufferPool) Put(buffer []byte) { p.pool.Put(&buffer) }
