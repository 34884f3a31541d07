package files

import (
	"errors"
	"io"

	"connectrpc.com/connect"

	"cubby/internal/agent/rpc"
)

// blocks reads content a full buffer at a time, however it trickles in.
type blocks struct {
	reader io.Reader
	buffer []byte

	// block is what was read last, and last says that nothing follows it.
	block []byte
	last  bool
}

// next does not use io.ReadFull, which reports a short last block just as an
// HTTP body reports being cut off.
func (b *blocks) next() error {
	filled := 0
	for filled < len(b.buffer) && !b.last {
		n, err := b.reader.Read(b.buffer[filled:])
		filled += n
		if b.last = errors.Is(err, io.EOF); err != nil && !b.last {
			return rpc.Errorf(connect.CodeInvalidArgument, "the content is cut short or damaged: %w", err)
		}
	}
	b.block = b.buffer[:filled]
	return nil
}

// writeTo writes the current block and all that follow.
func (b *blocks) writeTo(w io.Writer) error {
	for {
		if _, err := w.Write(b.block); err != nil || b.last {
			return err
		}
		if err := b.next(); err != nil {
			return err
		}
	}
}
