package network

import (
	"compress/gzip"
	"compress/zlib"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/internal/proto/rest"
)

// echoingSite repeats X-Key in every way that a host might.
func echoingSite(download string) http.Handler {
	site := http.NewServeMux()
	var log sync.Map
	handle := func(path string, echo func(http.ResponseWriter, *http.Request, string)) {
		site.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			log.Store(r.Header.Get("X-Key"), true)
			echo(w, r, r.Header.Get("X-Key"))
		})
	}
	flush := func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }
	handle("/file", func(w http.ResponseWriter, r *http.Request, key string) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("<"+key+">"))
	})
	handle("/download", func(w http.ResponseWriter, r *http.Request, _ string) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(download))
	})
	handle("/headers", func(w http.ResponseWriter, _ *http.Request, key string) {
		w.Header().Set("Echo", key)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "Echo-Late")
		flush(w)
		w.Header().Set("Echo-Late", key)
	})
	handle("/redirect", func(w http.ResponseWriter, r *http.Request, key string) {
		http.Redirect(w, r, "https://other.test/?key="+url.QueryEscape(key), http.StatusFound)
	})
	handle("/events", func(w http.ResponseWriter, r *http.Request, key string) {
		w.Header().Set("Content-Type", "text/event-stream")
		// A pause within the first few letters would let those through.
		fmt.Fprint(w, "data: "+key[:5])
		for _, letter := range key[5:] + "\n\n" {
			fmt.Fprintf(w, "%c", letter)
			flush(w)
			time.Sleep(time.Millisecond)
		}
		<-r.Context().Done()
	})
	handle("/encoded/{coding}", func(w http.ResponseWriter, r *http.Request, key string) {
		w.Header().Set("Content-Encoding", r.PathValue("coding"))
		var packer interface {
			io.Writer
			Flush() error
		} = gzip.NewWriter(w)
		if r.PathValue("coding") == "deflate" {
			packer = zlib.NewWriter(w)
		}
		fmt.Fprintln(packer, key, r.Header.Get("Accept-Encoding"))
		_ = packer.Flush()
		flush(w)
		<-r.Context().Done()
	})
	handle("/socket", func(w http.ResponseWriter, r *http.Request, key string) {
		conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{
			CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1,
		})
		if err != nil {
			return
		}
		if message, err := conn.Writer(r.Context(), websocket.MessageText); err == nil {
			for _, fragment := range []string{key[:5], key[5:], " " + key[:2]} {
				fmt.Fprint(message, fragment)
			}
			message.Close()
		}
		<-conn.CloseRead(r.Context()).Done()
	})
	handle("/log", func(w http.ResponseWriter, _ *http.Request, _ string) {
		for key := range log.Range {
			fmt.Fprintln(w, key)
		}
	})
	return site
}

func TestAnEchoedSecretIsMasked(t *testing.T) {
	t.Parallel()
	w := fixture.NewWorld(t, harness.Options{})
	newKey := func() string { return "sk/" + rand.Text()[:12] }
	stars := strings.Repeat("*", len(newKey()))
	download := strings.Repeat("application/json, a, sk/"+rand.Text(), 50_000)
	w.Serve("echo.test", echoingSite(download))
	w.Serve("log.test", echoingSite(""))
	w.Cubby.Call(t, http.MethodPost, "/secrets", harness.JSON{"name": "key", "value": newKey()}, nil)
	w.Cubby.Call(t, http.MethodPost, "/secrets", harness.JSON{"name": "letter", "value": "a"}, nil)
	headers := harness.JSON{"X-Key": "${e2b.secrets.key}", "X-Letter": "${e2b.secrets.letter}", "Accept": "application/json"}
	sandbox := w.Create(t, harness.JSON{
		"rules": harness.JSON{"echo.test": []harness.JSON{{"transform": harness.JSON{"headers": headers}}}},
	})

	const firstLine = `read -r line < <(get -Nm 60 %s) && kill $! && echo "$line"`
	for _, c := range []struct{ name, script, want string }{
		{"a body", `get $host/file`, "<" + stars + ">"},
		{"HEAD", `get -I $host/file -o /dev/null -w '%header{content-length}'`, "17"},
		{"ranges", `for at in 0-3 4-9 10-; do get -r $at $host/file; done`, "<" + stars + ">"},
		{
			"hints, headers and trailers",
			`get -H 'TE: trailers' -D - $host/headers | grep -i ^echo | cut -d' ' -f2 | tr -d '\r\n'`, stars + stars + stars,
		},
		{"a redirect", `get $host/redirect -o /dev/null -w '%{redirect_url}'`, "https://other.test/?key=**" + stars},
		{"events, a letter at a time", fmt.Sprintf(firstLine, "$host/events"), "data: " + stars},
		{"gzip", fmt.Sprintf(firstLine, "--compressed $host/encoded/gzip"), stars + " identity"},
		{"deflate", fmt.Sprintf(firstLine, "--compressed $host/encoded/deflate"), stars + " identity"},
		{"an encoding that cannot be read", `get -m 5 $host/encoded/br -o /dev/null -w '%{http_code}'`, "502"},
		{
			"a download in two parts", `(get -r 0-999999 $host/download; get -r 1000000- $host/download) | sha256sum`,
			fmt.Sprintf("%x  -", sha256.Sum256([]byte(download))),
		},
	} {
		for _, version := range []string{"1.1", "2"} {
			t.Run(c.name+" over HTTP "+version, func(t *testing.T) {
				harness.WantOutput(t, sandbox,
					`host=https://echo.test; get() { curl -sS --http`+version+` "$@"; }; `+c.script, c.want)
			})
		}
	}
	t.Run("a WebSocket", func(t *testing.T) {
		harness.WantOutput(t, sandbox, `node --experimental-websocket --no-warnings -e '
			new WebSocket("wss://echo.test/socket").onmessage = ({data}) => (console.log(data), process.exit())'`, stars+" sk")
	})
	t.Run("a log of earlier requests", func(t *testing.T) {
		var sealed rest.SealedValue
		w.Cubby.Call(t, http.MethodPost, "/api/sealed-values", harness.JSON{"host": "log.test", "value": newKey()}, &sealed)
		var random rest.Secret
		w.Cubby.Call(t, http.MethodPost, "/secrets", harness.JSON{
			"name": "random", "value": newKey(), "randomizedPlaceholder": true,
		}, &random)
		use := func(value string) {
			w.Cubby.Call(t, http.MethodPut, "/sandboxes/"+sandbox.ID+"/network", harness.JSON{
				"rules": fixture.SetsHeader("X-Key", value, "log.test"),
			}, nil)
		}
		for _, value := range []string{newKey(), sealed.Placeholder} {
			use(value)
			harness.WantOutput(t, sandbox, "curl -sS https://log.test/file", "<"+stars+">")
		}
		// Another sandbox sends this one, and the reader's request does not carry it.
		sender := w.Create(t, harness.JSON{"rules": fixture.SetsHeader("X-Key", random.Placeholder, "log.test")})
		harness.WantOutput(t, sender, "curl -sS -H 'X-Key: "+random.Placeholder+"' https://log.test/file", "<"+stars+">")
		use(random.Placeholder)
		harness.WantOutput(t, sandbox, `curl -sS https://log.test/log | tr -d '\n'`, stars+stars+stars)
	})
}
