package mask

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
)

const (
	// decoderLag is more than the output that a deflate decoder can still owe for input
	// that it has consumed: its window of 32 KiB, and the few matches in its last bytes.
	decoderLag = 64 << 10
	// maxUnsearched bounds input that decodes to next to nothing.
	maxUnsearched = 1 << 20
)

var (
	errMatch  = errors.New("a compressed body holds a credential")
	errSparse = errors.New("a compressed body decodes to too little")
)

// Decoder opens a gzip or zlib stream.
type Decoder func(io.Reader) (io.Reader, error)

// Compressed forwards a compressed stream unchanged, and searches what it decodes to.
// It fails before emitting any byte from which a part of a match could be decoded.
// What the stream does not compress, such as a file's name, is left to Reader.
func (s Set) Compressed(source io.Reader, open Decoder) io.Reader {
	c := &compressed{source: source, open: open, content: stream{set: s}, chunk: make([]byte, chunkBytes)}
	c.input = bufio.NewReaderSize(io.TeeReader(source, &c.held), chunkBytes)
	return &pieces{next: c.next}
}

type compressed struct {
	source io.Reader
	open   Decoder
	// input is an io.ByteReader, so the decoder takes no more from it than it needs.
	input   *bufio.Reader
	decoder io.Reader
	content stream
	chunk   []byte
	// held is the input that was read and not yet emitted. The decoder had
	// consumed its first taken bytes when the last step ended.
	held  boundedBuffer
	taken int
	plain bool
}

// next searches one step further, and so can emit what the decoder consumed in the step before.
func (c *compressed) next() ([]byte, error) {
	if c.plain {
		n, err := c.source.Read(c.chunk)
		return c.chunk[:n], err
	}
	switch err := c.search(decoderLag + c.content.set.Longest()); {
	case errors.Is(err, io.EOF), errors.Is(err, gzip.ErrHeader):
		// The rest is padding, or the body was never compressed.
		c.plain = true
		return c.held.Bytes(), nil
	case err != nil:
		return nil, err
	}
	cleared := c.held.Next(c.taken)
	c.taken = c.held.Len() - c.input.Buffered()
	return cleared, nil
}

func (c *compressed) search(length int) (err error) {
	if c.decoder == nil {
		c.decoder, err = c.open(c.input)
	}
	for length > 0 && err == nil {
		var n int
		n, err = c.decoder.Read(c.chunk)
		c.content.next(c.chunk[:n], errors.Is(err, io.EOF) || errors.Is(err, gzip.ErrHeader))
		if c.content.matched {
			return errMatch
		}
		length -= n
	}
	return err
}

type boundedBuffer struct{ bytes.Buffer }

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if b.Len() > maxUnsearched {
		return 0, errSparse
	}
	return b.Buffer.Write(data)
}
