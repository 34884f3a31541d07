package mask

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// The parts of a frame's first two bytes, as in RFC 6455, section 5.2.
const (
	finalBit      = 0x80
	extensionBits = 0x70
	controlBit    = 0x08
	maskedBit     = 0x80
	length16      = 126
	length64      = 127
)

var errFrame = errors.New("a WebSocket frame is malformed, masked or compressed")

// WebSocket masks the messages that a server sends. Unlike Reader, it finds a match
// across fragments, and holds nothing back at the end of a message.
func (s Set) WebSocket(source io.Reader) io.Reader {
	f := &frames{source: bufio.NewReader(source), message: stream{set: s}, chunk: make([]byte, chunkBytes)}
	return &pieces{next: f.next}
}

type frames struct {
	source  *bufio.Reader
	message stream
	chunk   []byte
	// first is the first byte of the data frame that is being read, and left the rest of its length.
	first byte
	left  uint64
}

func (f *frames) next() (out []byte, err error) {
	if f.left == 0 {
		first, length, err := f.readHeader()
		if err != nil {
			return nil, err
		}
		if first&controlBit != 0 {
			if _, err := io.ReadFull(f.source, f.chunk[:length]); err != nil {
				return nil, err
			}
			return append(frameHeader(first, length), f.message.set.Apply(string(f.chunk[:length]))...), nil
		}
		f.first, f.left = first, length
		if first&finalBit != 0 {
			out = frameHeader(first, length+uint64(len(f.message.held)))
		}
	}
	n := 0
	if f.left > 0 {
		if n, err = io.ReadAtLeast(f.source, f.chunk[:min(f.left, chunkBytes)], 1); err != nil {
			return nil, err
		}
	}
	f.left -= uint64(n)
	isFinal := f.first&finalBit != 0
	payload := f.message.next(f.chunk[:n], isFinal && f.left == 0)
	if !isFinal {
		// How much of a fragment is held back is known only at its end, so each chunk becomes a fragment.
		out, f.first = frameHeader(f.first, uint64(len(payload))), 0
	}
	return append(out, payload...), nil
}

func (f *frames) readHeader() (first byte, length uint64, err error) {
	var start [2]byte
	if _, err := io.ReadFull(f.source, start[:]); err != nil {
		return 0, 0, err
	}
	first, length = start[0], uint64(start[1])
	if first&extensionBits != 0 || start[1]&maskedBit != 0 || first&controlBit != 0 && length >= length16 {
		return 0, 0, errFrame
	}
	switch length {
	case length16:
		var short uint16
		err = binary.Read(f.source, binary.BigEndian, &short)
		length = uint64(short)
	case length64:
		err = binary.Read(f.source, binary.BigEndian, &length)
		if length > math.MaxInt64 {
			err = errFrame
		}
	}
	return first, length, err
}

func frameHeader(first byte, length uint64) []byte {
	switch {
	case length < length16:
		return []byte{first, byte(length)}
	case length <= math.MaxUint16:
		return binary.BigEndian.AppendUint16([]byte{first, length16}, uint16(length))
	}
	return binary.BigEndian.AppendUint64([]byte{first, length64}, length)
}
