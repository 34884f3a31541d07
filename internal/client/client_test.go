package client

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"cubby/internal/proto/processpb"
)

func TestErrorResponsesAreTyped(t *testing.T) {
	for body, want := range map[string]Error{
		`{"code":503,"message":"no room","error_code":"sandbox_capacity_unavailable"}`: {
			503, "no room", "sandbox_capacity_unavailable",
		},
		`{"code":"not_found","message":"no such file"}`: {404, "no such file", "not_found"},
		`<html>a proxy's page</html>`:                   {502, "the server answered 502 Bad Gateway", ""},
		`a redirect, which must not be followed`:        {307, "the server answered 307 Temporary Redirect", ""},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("E2b-Sandbox-Id") != "" && r.Header.Get("X-API-Key") != "" {
				t.Error("the API key was sent towards a sandbox")
			}
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(want.Status)
			_, _ = io.WriteString(w, body)
		}))
		c, _ := New(server.URL, "key")
		_, unary := c.Sandbox("id", "token").Stat(t.Context(), "x")
		_, stream := c.Sandbox("id", "token").Output(t.Context(), Shell("true"))
		for _, err := range []error{c.Kill(t.Context(), "id"), unary, stream} {
			if got, ok := errors.AsType[*Error](err); !ok || *got != want {
				t.Errorf("got %#v, want %#v", err, want)
			}
		}
		server.Close()
	}
}

func TestSignalsBecomeExitCodes(t *testing.T) {
	for status, want := range map[string]int{
		"signal: hangup": 129, "signal: killed": 137, "signal: user defined signal 1": 138,
		"signal: segmentation fault (core dumped)": 139, "signal: bad system call": 159, "signal: signal 35": 163,
	} {
		if got := exitOf(&processpb.ProcessEvent_EndEvent{ExitCode: -1, Status: status}); got.Code != want || !got.Signaled {
			t.Errorf("%s gives %+v, want %d", status, got, want)
		}
	}
}
