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
	// held is as it came. Its first covered bytes end a match whose start has been given out.
	held    []byte
	covered int
	out     []byte
}

// next gives what can go out now, which lasts until the next call. Unless the
// chunk is the last, it holds back an end that could begin a match.
func (s *stream) next(chunk []byte, last bool) []byte {
	data := chunk
	if len(s.held) > 0 {
		data = append(s.held, chunk...)
		s.held = data
	}
	cut := len(data)
	if !last {
		cut -= s.set.undecided(data)
	}
	// Matches may overlap, so they are sought in data and masked in a copy.
	s.out = append(s.out[:0], data[:cut]...)
	reach := s.covered
	fill(s.out[:min(reach, cut)])
	for _, text := range s.set {
		for from, filled := 0, 0; ; from++ {
			found := bytes.Index(data[from:], text)
			if from += found; found < 0 || from >= cut {
				break
			}
			reach = max(reach, from+len(text))
			end := min(from+len(text), cut)
			fill(s.out[max(from, filled):end])
			filled = end
		}
	}
	s.held, s.covered = append(s.held[:0], data[cut:]...), max(0, reach-cut)
	return s.out
}

func fill(data []byte) {
	for i := range data {
		data[i] = '*'
	}
}

// pieces reads what a function gives, call by call, until it gives an error too.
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
