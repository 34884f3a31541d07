package mask

import (
	"bytes"
	"errors"
	"io"
)

const chunkBytes = 32 << 10

// stream masks a text that comes in chunks.
type stream struct {
	set Set
	// held is unmasked input. Its first covered bytes end a match whose start has been emitted.
	held    []byte
	covered int
	// released counts the bytes of held that release has emitted early.
	released int
	matched  bool
	out      []byte
}

// next returns the output that is ready, which is valid until the next call.
// Unless the chunk is the last, it holds back a suffix that could begin a match.
func (s *stream) next(chunk []byte, last bool) []byte {
	data, released := chunk, s.released
	if len(s.held) > 0 {
		data = append(s.held, chunk...)
		s.held = data
	}
	cut := len(data)
	if !last {
		cut -= s.set.undecided(data)
	}
	// Matches may overlap, so they are sought in data and masked in a copy.
	s.out = append(s.out[:0], data...)
	reach := s.covered
	fill(s.out[:reach])
	for _, text := range s.set {
		for from, filled := 0, 0; ; from++ {
			found := index(data[from:], text)
			from += found
			if found < 0 {
				break
			}
			end := from + len(text)
			fill(s.out[max(from, filled):end])
			filled, s.matched = end, true
			if from < cut {
				reach = max(reach, end)
			}
		}
	}
	s.held, s.covered, s.released = append(s.held[:0], data[cut:]...), max(0, reach-cut), max(0, released-cut)
	return s.out[released:max(released, cut)]
}

// release is like next, but also emits the held suffix, which it still remembers for matching.
func (s *stream) release(chunk []byte) []byte {
	released := s.released
	s.next(chunk, false)
	s.released = len(s.held)
	return s.out[released:]
}

// rareBytes are seldom in prose and code, the rarest first.
const rareBytes = "ZQXJYKzqjVWUGHBF"

// index is a faster bytes.Index. bytes.Index is quick for a short text
// whose first byte is rare, so index searches for such a part first.
func index(data, text []byte) int {
	skip := 0
	for i := range len(rareBytes) {
		if at := bytes.IndexByte(text, rareBytes[i]); at >= 0 {
			skip = at
			break
		}
	}
	part := text[skip:min(len(text), skip+16)]
	for from := 0; from+len(text) <= len(data); from++ {
		found := bytes.Index(data[from+skip:], part)
		if found < 0 {
			break
		}
		from += found
		if bytes.HasPrefix(data[from:], text) {
			return from
		}
	}
	return -1
}

func fill(data []byte) {
	for i := range data {
		data[i] = '*'
	}
}

// pieces is a reader that calls next for more data, until next returns an error.
type pieces struct {
	next  func() ([]byte, error)
	ready []byte
	err   error
}

func (p *pieces) Read(into []byte) (int, error) {
	for len(p.ready) == 0 && p.err == nil {
		p.ready, p.err = p.next()
	}
	n := copy(into, p.ready)
	if p.ready = p.ready[n:]; len(p.ready) > 0 {
		return n, nil
	}
	return n, p.err
}

// Reader masks what it reads from source. If that fails, an end that could begin a match is dropped.
func (s Set) Reader(source io.Reader) io.Reader {
	stream, chunk := stream{set: s}, make([]byte, chunkBytes)
	return &pieces{next: func() ([]byte, error) {
		n, err := source.Read(chunk)
		return stream.next(chunk[:n], errors.Is(err, io.EOF)), err
	}}
}
