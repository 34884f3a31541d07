// Package jsonbody bounds what untrusted JSON can cost before it is decoded.
package jsonbody

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"cubby/internal/util/apierr"
)

const (
	// Timeout is how long a request's body may take to arrive.
	Timeout = 30 * time.Second
	// maxRequestTokens keeps a decoded request within some tens of megabytes.
	maxRequestTokens = 250_000
)

// Read returns a request's whole body.
func Read(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(time.Now().Add(Timeout)) // A call from within the server has no connection.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		return nil, apierr.New(apierr.TooLarge, "the request's body is over the limit of %d bytes", limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, apierr.New(apierr.Invalid, "the request's body did not arrive within %s", Timeout)
	case err != nil:
		return nil, apierr.New(apierr.Invalid, "the request's body cannot be read: %w", err)
	case Exceeds(body, maxRequestTokens):
		return nil, apierr.New(apierr.TooLarge, "the request's JSON is over the limit of %d values, names and brackets",
			maxRequestTokens)
	}
	_ = controller.SetReadDeadline(time.Time{})
	return body, nil
}

// Exceeds reports whether JSON text has more than the given number of tokens: values, names and brackets. Decoded, each
// may take a hundred times the memory of its text.
func Exceeds(text []byte, tokens int) bool {
	marks := 0
	for _, mark := range []byte(",:[{") {
		marks += bytes.Count(text, []byte{mark})
	}
	// Every token except the first follows a mark or closes one.
	if 2*marks < tokens {
		return false
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	for range tokens + 1 {
		if _, err := decoder.Token(); err != nil {
			return false
		}
	}
	return true
}
