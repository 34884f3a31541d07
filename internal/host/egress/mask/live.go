package mask

import (
	"encoding/binary"
	"errors"
	"io"
	"time"
)

const (
	// After this much silence the sender may be waiting for a reply to the bytes that are held back.
	silence = 50 * time.Millisecond
	// harmlessBytes at the start of a credential may be revealed, if they are at most a third of it.
	harmlessBytes = 4
)

// Live is like Reader, for a source that may wait for its peer. When the source falls
// silent, a harmless start of a match is emitted. If the rest follows, it is still masked.
func (s Set) Live(source io.Reader) io.Reader {
	return s.live(source, func([]byte) bool { return false })
}

// Messages is like Live, for the length-prefixed messages of gRPC and Connect.
// It holds nothing back at the end of one.
func (s Set) Messages(source io.Reader) io.Reader {
	return s.live(source, new(envelopes).endWith)
}

func (s Set) live(source io.Reader, endsMessage func(chunk []byte) bool) io.Reader {
	type result struct {
		n   int
		err error
	}
	stream, chunk := stream{set: s}, make([]byte, chunkBytes)
	results, reading := make(chan result, 1), false
	read := func() {
		n, err := source.Read(chunk)
		results <- result{n, err}
	}
	return &pieces{next: func() ([]byte, error) {
		var silent <-chan time.Time
		switch {
		case reading:
		case len(stream.held) > stream.released && s.isHarmless(stream.held):
			reading, silent = true, time.After(silence)
			go read()
		default:
			read()
		}
		select {
		case <-silent:
			return stream.release(nil), nil
		case got := <-results:
			reading = false
			if endsMessage(chunk[:got.n]) {
				return stream.release(chunk[:got.n]), got.err
			}
			return stream.next(chunk[:got.n], errors.Is(got.err, io.EOF)), got.err
		}
	}}
}

func (s Set) isHarmless(held []byte) bool {
	for _, text := range s {
		if (Set{text}).undecided(held) > min(harmlessBytes, len(text)/3) {
			return false
		}
	}
	return true
}

// envelopes follows messages that each start with a byte of flags and four of length.
type envelopes struct {
	prefix [5]byte
	filled int
	left   int64
}

// endWith consumes the next chunk, and reports whether a message ends exactly at its end.
func (e *envelopes) endWith(chunk []byte) bool {
	for len(chunk) > 0 {
		n := int(min(e.left, int64(len(chunk))))
		e.left -= int64(n)
		if n == 0 {
			n = copy(e.prefix[e.filled:], chunk)
			e.filled += n
			if e.filled == len(e.prefix) {
				e.filled, e.left = 0, int64(binary.BigEndian.Uint32(e.prefix[1:]))
			}
		}
		chunk = chunk[n:]
	}
	return e.filled == 0 && e.left == 0
}
