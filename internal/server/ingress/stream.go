package ingress

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
)

// A message of a Connect stream is a byte of flags, a length of four bytes, and that much data.
const (
	prefixBytes   = 5
	endStreamFlag = 0x02
)

func isRPCStream(response *http.Response) bool {
	return strings.HasPrefix(response.Header.Get("Content-Type"), "application/connect+") &&
		response.ContentLength < 0 && response.Header.Get("Content-Encoding") == ""
}

// explainedStream ends a Connect stream that is cut between two messages with the error that cause returns. If cause
// returns nil, or the cut is within a message, the stream stays cut.
type explainedStream struct {
	io.ReadCloser
	cause func() error

	// prefix is the part of the next message's prefix read so far. left counts the current message's unread bytes.
	prefix []byte
	left   int64
	ended  bool
	ending io.Reader
}

func (s *explainedStream) Read(buffer []byte) (int, error) {
	if s.ending != nil {
		return s.ending.Read(buffer)
	}
	n, err := s.ReadCloser.Read(buffer)
	s.track(buffer[:n])
	if err == nil || errors.Is(err, io.EOF) || s.ended || s.left > 0 || len(s.prefix) > 0 {
		return n, err
	}
	cause := s.cause()
	if cause == nil {
		return n, err
	}
	// With the code unavailable, the SDKs would add that the sandbox may have been killed.
	end, _ := json.Marshal(map[string]rpcError{"error": {Code: "aborted", Message: cause.Error()}}) // Strings cannot fail.
	s.ending = bytes.NewReader(append(binary.BigEndian.AppendUint32([]byte{endStreamFlag}, uint32(len(end))), end...))
	return n, nil
}

func (s *explainedStream) track(data []byte) {
	for len(data) > 0 {
		if s.left > 0 {
			skipped := min(s.left, int64(len(data)))
			s.left, data = s.left-skipped, data[skipped:]
			continue
		}
		s.prefix, data = append(s.prefix, data[0]), data[1:]
		if len(s.prefix) == prefixBytes {
			s.ended = s.ended || s.prefix[0]&endStreamFlag != 0
			s.left, s.prefix = int64(binary.BigEndian.Uint32(s.prefix[1:])), s.prefix[:0]
		}
	}
}
