package agent

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// large is more than the agent holds in memory.
var large = sequence(400000)

func (a *testAgent) tryUpload(path, content string, headers ...string) (int, string) {
	a.Helper()
	headers = append(headers, "Content-Type", "application/octet-stream")
	status, _, body := a.request("POST", "/files?path="+url.QueryEscape(path), strings.NewReader(content), headers...)
	return status, body
}

func (a *testAgent) upload(path, content string, headers ...string) {
	a.Helper()
	if status, body := a.tryUpload(path, content, headers...); status != http.StatusOK {
		a.Fatalf("upload %s: %d %s", path, status, body)
	}
}

func TestUploadFollowsSymlinks(t *testing.T) {
	a := startAgent(t)
	a.ok(os.Symlink("second", a.path("first")), os.Symlink("new/target", a.path("second")), os.Symlink("loop", a.path("loop")))
	for _, content := range []string{"created", "overwritten"} {
		a.upload("first", content)
		a.equal(a.get("new/target"), content)
	}
	status, _ := a.tryUpload("loop", "content")
	a.equal(status, http.StatusBadRequest)
}

func TestGzipUpload(t *testing.T) {
	a := startAgent(t)
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	_, err := io.WriteString(compressor, large)
	a.ok(err, compressor.Close())
	a.upload("f", packed.String(), "Content-Encoding", "gzip")
	status, _ := a.tryUpload("f", packed.String()[:packed.Len()-9], "Content-Encoding", "gzip")
	a.equal(status, http.StatusBadRequest)
	a.equal(a.get("f"), large)
}

func TestTruncatedUploadChangesNothing(t *testing.T) {
	a := startAgent(t)
	a.put("old", "precious")
	for _, name := range []string{"old", "new"} {
		for _, content := range []string{"short", large} {
			conn, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", strings.TrimPrefix(a.envdURL, "http://"))
			a.ok(err)
			const head = "POST /files?path=%s HTTP/1.1\r\nHost: x\r\nContent-Type: application/octet-stream\r\n"
			_, err = fmt.Fprintf(conn, head+"Content-Length: %d\r\n\r\n%s", name, len(content)+1, content)
			a.ok(err, conn.(*net.TCPConn).CloseWrite())
			received, err := io.ReadAll(conn)
			a.ok(err, conn.Close())
			a.contains(string(received), "cut short")
			a.equal([]any{a.list("", 1), a.get("old")}, []any{[]string{"old"}, "precious"})
		}
	}
}

func TestParallelUploadsToOnePathDoNotMix(t *testing.T) {
	a := startAgent(t)
	for round := range 20 {
		name := fmt.Sprint(round, "/new/file")
		var uploads sync.WaitGroup
		for i := 1; i <= 6; i++ {
			uploads.Go(func() { a.upload(name, strings.Repeat(fmt.Sprint(i), i*100000)) })
		}
		uploads.Wait()
		content := a.get(name)
		a.equal(content, strings.Repeat(content[:1], int(content[0]-'0')*100000))
	}
}

func TestEachUploadReplacesTheMetadata(t *testing.T) {
	a := startAgent(t)
	for _, content := range []string{"small", large} {
		a.upload("f", content, "X-Metadata-Author", "Ann", "X-Metadata-Old", "")
		a.equal(a.stat("f").GetMetadata(), map[string]string{"author": "Ann", "old": ""})
		a.upload("f", content, "X-Metadata-New", "1")
		a.equal(a.stat("f").GetMetadata(), map[string]string{"new": "1"})
	}
	for key, value := range map[string]string{strings.Repeat("k", 247): "", "long": strings.Repeat("v", 4093), "accent": "é"} {
		status, _ := a.tryUpload("f", "", "X-Metadata-"+key, value)
		a.equal(status, http.StatusBadRequest)
	}
}

func TestDownload(t *testing.T) {
	a := startAgent(t)
	text := sequence(1000)
	a.put("a b.txt", text)
	a.put("large", large)
	a.ok(unix.Mkfifo(a.path("fifo"), 0o644))
	const target = "/files?path=a+b.txt"

	_, header, body := a.request("GET", target, nil)
	a.equal([]any{body, header.Get("Content-Disposition")}, []any{text, `inline; filename="a b.txt"`})
	status, _, body := a.request("GET", target, nil, "Range", "bytes=2-4", "Accept-Encoding", "gzip")
	a.equal([]any{status, body}, []any{206, "2\n3"})
	for condition, validator := range map[string]string{"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"} {
		status, _, _ = a.request("GET", target, nil, condition, header.Get(validator))
		a.equal(status, http.StatusNotModified)
	}
	for target, accepted := range map[string]string{target: "zstd, br, gzip", "/files?path=large": "gzip, identity;q=0"} {
		_, _, body = a.request("GET", target, nil, "Accept-Encoding", accepted)
		unpacked, err := gzip.NewReader(strings.NewReader(body))
		a.ok(err)
		plain, err := io.ReadAll(unpacked)
		a.ok(err)
		a.equal(string(plain) == text || string(plain) == large, true)
	}
	_, _, body = a.request("GET", "/files?path=large", nil, "Accept-Encoding", "gzip")
	a.equal(body, large)
	_, _, body = a.request("GET", "/files?path=/proc/self/status", nil)
	a.contains(body, "Pid:")

	status, _, _ = a.request("GET", target, nil, "Accept-Encoding", "br, *;q=0")
	a.equal(status, http.StatusNotAcceptable)
	for query, want := range map[string]int{"path=missing": 404, "path=~": 400, "path=fifo": 400,
		"path=large&username=nobody": 401} {
		status, _, _ = a.request("GET", "/files?"+query, nil)
		a.equal(status, want)
	}
}

func TestTransfersStream(t *testing.T) {
	a := startAgent(t)
	const copies = 40
	var parts []io.Reader
	for range copies {
		parts = append(parts, bytes.NewReader([]byte(large)))
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	a.request("POST", "/files?path=f", io.MultiReader(parts...), "Content-Type", "application/octet-stream")
	runtime.ReadMemStats(&after)
	a.equal([]any{a.stat("f").GetSize(), after.TotalAlloc-before.TotalAlloc < 16<<20}, []any{copies * len(large), true})
}

func TestCompose(t *testing.T) {
	a := startAgent(t)
	a.put("a", large)
	a.put("b", "tail")
	status, _, _ := a.request("POST", "/files/compose", strings.NewReader(`{"source_paths":["a","missing"],"destination":"a"}`))
	a.equal(status, http.StatusNotFound)
	status, _, _ = a.request("POST", "/files/compose", strings.NewReader(`{"source_paths":["a","b"],"destination":"a"}`))
	a.equal([]any{status, a.get("a") == large+"tail", a.get("b")}, []any{200, true, "tail"})
}
