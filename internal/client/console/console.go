// Package console serves the web console: files that never vary, and need no key.
// The page is a client of the public API, and keeps its key in the browser.
package console

//go:generate go test -run TestTheServedOpenAPIFileIsCurrent . -update

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"strings"
	"time"
)

//go:embed web/*.* web/lib web/pages web/vendor/*.js web/vendor/*.css
var files embed.FS

// policy is the Content-Security-Policy: the page runs only our scripts, and turns no text into markup. Inline styles
// are allowed because the terminal writes its own.
const policy = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; " +
	"img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types lit-html"

// Before serves the console's files, and passes all other requests to next.
func Before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := fileFor(r)
		if name == "" {
			next.ServeHTTP(w, r)
			return
		}
		content, err := files.ReadFile("web/" + name)
		if err != nil {
			http.NotFound(w, r)
			return
		}
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-cache")
		header.Set("ETag", fmt.Sprintf(`"%.16x"`, sha256.Sum256(content)))
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	})
}

func fileFor(r *http.Request) string {
	name, isAsset := strings.CutPrefix(r.URL.Path, "/console/")
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
	case isAsset:
		return name
	case r.URL.Path == "/":
		return "index.html"
	case r.URL.Path == "/openapi.json":
		return "openapi.json"
	}
	return ""
}
