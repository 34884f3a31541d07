package client

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestReconnectTimesEachOutageByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reports []error
		began, recovered := time.Now(), false
		lost := func(cause error) { reports = append(reports, cause) }
		err := reconnect(t.Context(), lost, func(connected func()) (bool, error) {
			if !recovered && time.Since(began) > ReconnectTimeout/2 {
				recovered = true
				connected()
			}
			return true, io.EOF
		})
		if took := time.Since(began); !errors.Is(err, io.EOF) || (took-3*ReconnectTimeout/2).Abs() > 2*reconnectBackoff.Max {
			t.Errorf("got %v after %v", err, took)
		}
		if got := fmt.Sprint(reports); got != "[EOF <nil> EOF]" {
			t.Errorf("lost was called with %s", got)
		}
	})
}

func TestCellErrorsNameTheirCause(t *testing.T) {
	for body, want := range map[string]string{
		"<html>\n":                             "sandbox id does not answer like a code interpreter: invalid character",
		`{"type":"stdout","text":"hi"}` + "\n": "no answer from the server",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }))
		c, _ := New(server.URL, "key")
		if _, err := c.Sandbox("id", "token").RunCode(t.Context(), Cell{}); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", body, err, want)
		}
		server.Close()
	}
}
