package hostile

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"cubby/e2e/harness"
)

// peakMB is the most memory that the server has held.
func peakMB(t *testing.T, server *harness.Server) (peak int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.PID()))
	harness.Must(t, err)
	_, after, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(after, &peak)
	harness.Must(t, err)
	return peak >> 10
}

// staysSmall fails the test if the server's peak of memory grows by more than that, from now to its end.
func staysSmall(t *testing.T, server *harness.Server, mostMB int) {
	if server.HasRaceDetector() {
		mostMB *= 10 // The most that its documentation gives for its overhead.
	}
	before := peakMB(t, server)
	t.Cleanup(func() {
		if after := peakMB(t, server); after > before+mostMB {
			t.Errorf("the server's peak of memory grew from %d to %d MB", before, after)
		}
	})
}

// routesWithJSON returns the method and path of each route that takes a JSON body.
func routesWithJSON(t *testing.T, server *harness.Server, sandboxID string) (routes []string) {
	var document struct {
		Paths map[string]map[string]json.RawMessage
	}
	server.Call(t, http.MethodGet, "/openapi.json", nil, &document)
	for path, methods := range harness.InOrder(document.Paths) {
		path = regexp.MustCompile(`\{\w+\}`).ReplaceAllString(strings.ReplaceAll(path, "{sandboxID}", sandboxID), "absent")
		for method, described := range harness.InOrder(methods) {
			var operation struct {
				RequestBody struct{ Content map[string]any }
			}
			if json.Unmarshal(described, &operation) == nil && operation.RequestBody.Content["application/json"] != nil {
				routes = append(routes, strings.ToUpper(method)+" "+path)
			}
		}
	}
	if len(routes) < 20 {
		t.Fatalf("only %q take JSON", routes)
	}
	return append(routes, "POST /mcp")
}

// endless repeats its text for ever.
type endless string

func (e endless) Read(buffer []byte) (n int, _ error) {
	for n+len(e) <= len(buffer) || n == 0 {
		n += copy(buffer[n:], e)
	}
	return n, nil
}

// sendRaw returns the status of the response, which may come before the body has gone.
func sendRaw(server *harness.Server, route, headers string, body io.Reader) (int, error) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Timeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(server.URL, "http://"))
	if err != nil {
		return 0, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	head := route + " HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nAccept: application/json, " +
		"text/event-stream\r\n" + headers + "\r\n"
	go func() { _, _ = io.Copy(conn, io.MultiReader(strings.NewReader(head), body)) }()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, nil
}

func TestHostileRequestsAreRefused(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	sandbox := server.Create(t, nil)
	routes := routesWithJSON(t, server, sandbox.ID)
	staysSmall(t, server, 300)
	const key = "X-API-Key: " + harness.APIKey + "\r\n"
	refuses := func(kind, route, headers string, length int, body io.Reader) {
		if status, err := sendRaw(server, route, fmt.Sprintf("%sContent-Length: %d\r\n", headers, length),
			body); err != nil || status/100 != 4 {
			t.Errorf("%s, %s: got %d, %v", route, kind, status, err)
		}
	}

	var slow sync.WaitGroup
	for _, route := range append(routes, "POST /absent") {
		for _, headers := range []string{key, ""} {
			slow.Go(func() { refuses("with a body that stops", route, headers, 100, strings.NewReader(`{"`)) })
		}
	}
	slow.Go(func() {
		if status, err := sendRaw(server, "GET /openapi.json", "Content-Length: 100\r\n", http.NoBody); err != nil ||
			status != 200 {
			t.Errorf("a long answer to a body that stops: got %d, %v", status, err)
		}
	})
	for _, route := range routes {
		refuses("huge", route, key, 1<<40, io.MultiReader(strings.NewReader(`{"metadata": {"a": "`), endless("a")))
		refuses("deep", route, key, 1<<40, io.MultiReader(strings.NewReader(`{"metadata": `), endless(`{"a":[`)))
	}
	// Each empty object would take far more memory than text.
	for _, route := range []string{"POST /api/execute", "POST /api/tasks", "POST /mcp"} {
		for _, size := range []int{15 << 20, 30 << 20} {
			wide := `{"files": [` + strings.Repeat("{},", size/3) + `{}]}`
			if route == "POST /mcp" {
				wide = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "execute_in_sandbox", ` +
					`"arguments": ` + wide + `}}`
			}
			refuses("wide", route, key, len(wide), strings.NewReader(wide))
		}
	}
	refuses("with huge headers", "GET /sandboxes", key+"X: "+strings.Repeat("a", 1<<20)+"\r\n", 0, http.NoBody)
	slow.Wait()
	harness.WantOutput(t, sandbox, "echo alive", "alive")
}
