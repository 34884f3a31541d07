package egress

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"cubby/internal/host/egress/mask"
)

func TestWhatCountsAsACredential(t *testing.T) {
	const token = "4f9a0c1e7b2d4e6f8a"
	for _, c := range []struct{ name, value, secret, want string }{
		{"X-Anything", "Bearer open sesame", "open sesame", "Bearer ***********"},
		{"X-Anything", "Bearer open sesame", "Bearer open sesame", "Bearer ***********"},
		{"X-Key", "a", "a", "a"},
		{"X-Key", "s3cret", "s3cret", "******"},
		{"X-Key", "unused", "", "unused"},
		{"X-Key", "Bearer one", "one", "**********"},
		{"Authorization", "Bearer swordfish", "", "Bearer *********"},
		{"X-Api-Key", "swordfish", "", "*********"},
		{"X-Custom", "v=" + token, "", "v=******************"},
		{"X-Tenant", "production", "", "production"},
		{"X-Project-Id", token, "", token},
		{"Accept", "application/json", "", "application/json"},
		{"Anthropic-Beta", "prompt-caching-2024-07-31", "", "prompt-caching-2024-07-31"},
	} {
		var secrets []string
		if c.secret != "" {
			secrets = []string{c.secret}
		}
		if got := mask.New(credentialsIn(c.name, c.value, secrets)...).Apply(c.value); got != c.want {
			t.Errorf("%s: %s comes back as %s", c.name, c.value, got)
		}
	}
	if got := credentialsIn("Authorization", "Basic YW5uOnN3b3JkZmlzaA==", nil); !slices.Contains(got, "ann:swordfish") {
		t.Errorf("a login gave %q", got)
	}
}

func TestThePartsOfALogin(t *testing.T) {
	for login, want := range map[string]string{
		"administrator:sword:fish":   "administrator **********",
		"administrator:short":        "administrator short",
		"key+of/letters:":            "************** ",
		"key+of/letters:X":           "************** X",
		"key+of/token:x-oauth-basic": "************ x-oauth-basic",
	} {
		hidden := mask.New(credentialsIn("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(login)), nil)...)
		if got := hidden.Apply(strings.Replace(login, ":", " ", 1)); got != want {
			t.Errorf("%s comes back as %s", login, got)
		}
	}
}

type handlerTransport http.HandlerFunc

func (handle handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response := httptest.NewRecorder()
	handle(response, r)
	return response.Result(), nil
}

func serves(content string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}

// outcome is the status, range and body that a handler returns.
func outcome(handle http.HandlerFunc, method, ranges string) string {
	request := httptest.NewRequest(method, "/", nil)
	request.Header.Set("Range", ranges)
	response, _ := handlerTransport(handle).RoundTrip(request)
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		body = nil
	}
	return fmt.Sprintf("%d %s %s", response.StatusCode, cmp.Or(response.Header.Get("Content-Range"), "whole"), body)
}

func behindMask(hidden mask.Set, host http.HandlerFunc) http.HandlerFunc {
	proxy := httputil.ReverseProxy{
		Transport: handlerTransport(host), Rewrite: func(*httputil.ProxyRequest) {}, ErrorLog: discardLog,
	}
	return func(w http.ResponseWriter, r *http.Request) { serveMasked(proxy, hidden, w, r) }
}

func TestARangeIsThatOfTheMaskedBody(t *testing.T) {
	hidden := mask.New("secret")
	rapid.Check(t, func(t *rapid.T) {
		content := rapid.StringMatching(`(secret|sec|[a-z]){1,12}`).Draw(t, "content")
		first, count := rapid.IntRange(0, len(content)+8).Draw(t, "first"), rapid.IntRange(1, len(content)+8).Draw(t, "count")
		for _, ranges := range []string{
			fmt.Sprintf("bytes=%d-%d", first, first+count-1),
			fmt.Sprintf("bytes=%d-", first), fmt.Sprintf("bytes=-%d", count),
		} {
			got := outcome(behindMask(hidden, serves(content)), "GET", ranges)
			want := outcome(serves(hidden.Apply(content)), "GET", ranges)
			if got != want {
				t.Fatalf("%s gave %q, want %q", ranges, got, want)
			}
		}
	})
}

func TestRangesThatCannotBeWidened(t *testing.T) {
	whole := serves("0123456789secret0123456789")
	capped := func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Range", "bytes=0-14")
		whole(w, r)
	}
	for _, c := range []struct {
		host                 http.HandlerFunc
		method, ranges, want string
	}{
		{whole, "GET", "bytes=10-12,13-15", "200 whole 0123456789******0123456789"},
		{whole, "GET", "bytes= 10-12", "200 whole 0123456789******0123456789"},
		{whole, "POST", "bytes=10-12", "502 whole "},
		{whole, "POST", "bytes=10-12,13-15", "502 whole "},
		{capped, "GET", "bytes=0-", "206 bytes 0-8/26 012345678"},
	} {
		if got := outcome(behindMask(mask.New("secret"), c.host), c.method, c.ranges); got != c.want {
			t.Errorf("%s %s gave %q", c.method, c.ranges, got)
		}
	}
}
