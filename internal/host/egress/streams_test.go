package egress

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"cubby/internal/host/egress/mask"
)

// fetchMasked gets a path from a real host, through a real proxy that masks one credential.
func fetchMasked(t *testing.T, credential, path string, header http.Header, handle http.HandlerFunc) *http.Response {
	t.Helper()
	host := httptest.NewServer(handle)
	t.Cleanup(host.Close)
	proxy := httputil.ReverseProxy{FlushInterval: -1, ErrorLog: discardLog, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: host.Listener.Addr().String()})
	}}
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serveMasked(proxy, mask.New(credential), w, r)
	}))
	t.Cleanup(gateway.Close)
	request, _ := http.NewRequest(http.MethodGet, gateway.URL+path, nil)
	request.Header = header
	response, err := (&http.Transport{DisableCompression: true, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	stalled := time.AfterFunc(10*time.Second, func() { response.Body.Close() })
	t.Cleanup(func() { stalled.Stop(); response.Body.Close() })
	return response
}

func TestABurstIsForwardedWholeWhileTheHostWaits(t *testing.T) {
	const credential = "eyJhbGciOiJIUzI1NiJ9"
	for _, c := range []struct{ contentType, upgrade, burst string }{
		{"application/grpc", "", "\x00\x00\x00\x00\x04done"},
		{"application/grpc+proto", "", "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x08eyJhbGci"},
		{"application/connect+proto", "", "\x00\x00\x00\x00\x08eyJhbGci"},
		{"application/grpc-web-text", "", "AAAAe"},
		{"application/vnd.docker.raw-stream", "", "done"},
		{"", "tcp", "they"},
		{"", "SPDY/3.1", "done"},
	} {
		t.Run(c.contentType+c.upgrade, func(t *testing.T) {
			t.Parallel()
			header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {c.upgrade}}
			response := fetchMasked(t, credential, "/", header, func(w http.ResponseWriter, r *http.Request) {
				if c.upgrade != "" {
					conn, _, _ := http.NewResponseController(w).Hijack()
					defer conn.Close()
					fmt.Fprintf(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n%s", c.upgrade, c.burst)
				} else {
					w.Header().Set("Content-Type", c.contentType)
					fmt.Fprint(w, c.burst)
					_ = http.NewResponseController(w).Flush()
				}
				<-t.Context().Done()
			})
			got := make([]byte, len(c.burst))
			if n, err := io.ReadFull(response.Body, got); string(got) != c.burst {
				t.Fatalf("got %q, %v", got[:n], err)
			}
		})
	}
}
