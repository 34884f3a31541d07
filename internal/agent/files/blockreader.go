package files

import (
	"errors"
	"io"

	"cubby/internal/agent/rpc"
)

// blockReader reads a full buffer at a time, however small the underlying reads are.
type blockReader struct {
	reader io.Reader
	buffer []byte

	// block is the block that was read last, and last is true if nothing follows it.
	block []byte
	last  bool
}

// next reads a block. It cannot use io.ReadFull, which returns the same error for a short last block as a truncated
// HTTP body does.
func (b *blockReader) next() error {
	filled := 0
	for filled < len(b.buffer) && !b.last {
		n, err := b.reader.Read(b.buffer[filled:])
		filled += n
		b.last = errors.Is(err, io.EOF)
		if err != nil && !b.last {
			return rpc.Invalid("the content is cut short or damaged: %w", err)
		}
	}
	b.block = b.buffer[:filled]
	return nil
}

// writeTo writes the current block and all that follow.
func (b *blockReader) writeTo(w io.Writer) error {
	for {
		if _, err := w.Write(b.block); err != nil || b.last {
			return err
		}
		if err := b.next(); err != nil {
			return err
		}
	}
}
