package network

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/tunnel"
)

// wantSeen checks what the app says that it was sent. An empty value is an absent one.
func wantSeen(t *testing.T, reply harness.Reply, want map[string]string) {
	t.Helper()
	harness.WantReply(t, reply, 200, "")
	var seen map[string]string
	if err := json.Unmarshal(reply.Body, &seen); err != nil {
		t.Fatal(err)
	}
	for name, value := range want {
		if seen[name] != value {
			t.Errorf("the app saw %s %q, want %q", name, seen[name], value)
		}
	}
}

func wantWebSocket(t *testing.T, url string, options *websocket.DialOptions) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
	defer cancel()
	socket, _, err := websocket.Dial(ctx, url, options)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.CloseNow() }()
	for _, text := range []string{"one", "two"} {
		if err := socket.Write(ctx, websocket.MessageText, []byte(text)); err != nil {
			t.Fatal(err)
		}
		_, answer, _ := socket.Read(ctx)
		harness.WantSame(t, string(answer), strings.ToUpper(text))
	}
}

// wantStreaming has the app hold back the end of a response until its start has arrived.
func wantStreaming(t *testing.T, client *http.Client, request func(path string) *http.Request) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
	defer cancel()
	held, err := client.Do(request("/held").WithContext(ctx))
	if err != nil {
		t.Fatal(err)
	}
	defer held.Body.Close()
	body := bufio.NewReader(held.Body)
	first, _ := body.ReadString('\n')
	release, err := client.Do(request("/release").WithContext(ctx))
	if err != nil {
		t.Fatal(err)
	}
	release.Body.Close()
	rest, _ := io.ReadAll(body)
	harness.WantSame(t, first+string(rest), "first\nsecond\n")
}

func TestIngress(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{})
	public := fixture.NewPreview(t, s, harness.JSON{
		"autoPause": true, "autoResume": harness.JSON{"enabled": true}, "network": harness.JSON{"httpsPorts": []int{3443}},
	})
	private := fixture.NewPreview(t, s, harness.JSON{
		"network": harness.JSON{"allowPublicTraffic": false, "exposeLocalhostPorts": false},
	})

	t.Run("any address", func(t *testing.T) { ingressAnyAddress(t, public) })
	t.Run("requests pass whole", func(t *testing.T) { ingressWholeRequests(t, public) })
	t.Run("pages stay on their origin", func(t *testing.T) { ingressOrigins(t, public) })
	t.Run("tokens", func(t *testing.T) { ingressTokens(t, public, private) })
	t.Run("url", func(t *testing.T) { ingressURL(t, public, private) })
	t.Run("port-forward", func(t *testing.T) { ingressPortForward(t, private) })
	t.Run("pause and kill", func(t *testing.T) { ingressPauseAndKill(t, public) })
	t.Run("JavaScript", func(t *testing.T) { s.NodeTest(t, "ingress") })
	t.Run("Python", func(t *testing.T) { s.Pytest(t, "newest", "ingress") })
}

func ingressAnyAddress(t *testing.T, p fixture.Preview) {
	for _, port := range []int{3000, 3001, 3002, 3443} {
		wantSeen(t, p.Get(t, port, "/", nil), map[string]string{"host": p.Host(port)})
		wantWebSocket(t, p.Server.URL, &websocket.DialOptions{HTTPClient: p.Server.HTTP, Host: p.Host(port)})
		wantStreaming(t, p.Server.HTTP, func(path string) *http.Request { return p.PortRequest(port, path, nil) })
	}
	harness.WantReply(t, p.Get(t, 3999, "/", nil), 502, "port is not open")
	harness.WantReply(t, p.Get(t, 5432, "/", nil), 502, "did not answer in HTTP")
}

func ingressWholeRequests(t *testing.T, p fixture.Preview) {
	own := http.Header{
		"Cookie": {"a=b"}, "Authorization": {"Bearer x"}, "X-Api-Key": {"app's"}, "X-Access-Token": {"app's"},
		"X-Forwarded-For": {"192.0.2.1"},
	}
	const path = "/sandboxes//a%2Fb/../c?x=1;y=%zz&signature=s"
	request := p.PortRequest(3000, path, own)
	request.Method, request.Body, request.ContentLength = http.MethodPost, io.NopCloser(strings.NewReader("text")), 4
	wantSeen(t, fixture.SendRequest(t, p.Server, request), map[string]string{
		"line": "POST " + path, "body": "text", "cookie": "a=b", "authorization": "Bearer x", "x-api-key": "app's",
		"x-access-token":   "app's",
		"x-forwarded-host": p.Host(3000), "x-forwarded-proto": "http", "x-forwarded-for": "127.0.0.1",
	})
}

func ingressOrigins(t *testing.T, p fixture.Preview) {
	effects := func(reply harness.Reply) string {
		harness.WantReply(t, reply, 200, "")
		h := reply.Header
		return fmt.Sprint(h["Set-Cookie"], h["Clear-Site-Data"], h["Content-Security-Policy"], h["X-Content-Type-Options"])
	}
	harness.WantSame(t, effects(p.Get(t, 3000, "/", nil)), "[session=1; Path=/] [] [] []")

	// These come back on the API's own origin.
	const inert = "[] [] [sandbox] [nosniff]"
	byHeaders := p.Request(t, "GET", "/", nil)
	maps.Copy(byHeaders.Header, http.Header{"E2b-Sandbox-Port": {"3000"}, "Cookie": {"console=1"}, "X-Api-Key": {harness.APIKey}})
	reply := fixture.SendRequest(t, p.Server, byHeaders)
	harness.WantSame(t, effects(reply), inert)
	wantSeen(t, reply, map[string]string{"cookie": "", "x-api-key": "", "x-access-token": ""})
	p.Run(t, "echo '<script>' >page.html")
	harness.WantSame(t, effects(fixture.SendRequest(t, p.Server, p.Request(t, "GET", "/files?path=page.html", nil))), inert)

	for _, browser := range []http.Header{
		{"Origin": {"http://" + p.Host(3000)}}, {"Origin": {"null"}}, {"Sec-Fetch-Site": {"same-site"}},
	} {
		kill, _ := http.NewRequest(http.MethodDelete, p.Server.URL+"/sandboxes/"+p.ID, nil)
		kill.Header = browser
		kill.Header.Set("X-API-Key", harness.APIKey)
		harness.WantReply(t, fixture.SendRequest(t, p.Server, kill), 403, "another origin")
	}
}

func ingressTokens(t *testing.T, public, private fixture.Preview) {
	const traffic = "E2b-Traffic-Access-Token"
	for _, wrong := range []http.Header{nil, {traffic: {public.TrafficToken}}, {"X-Access-Token": {public.AccessToken}}} {
		harness.WantReply(t, private.Get(t, 3000, "/", wrong), 403, "trafficAccessToken")
	}
	right := http.Header{traffic: {private.TrafficToken}}
	for _, header := range []http.Header{right, {"X-Access-Token": {private.AccessToken}}} {
		wantSeen(t, private.Get(t, 3000, "/", header), map[string]string{"e2b-traffic-access-token": "", "x-access-token": ""})
	}
	wantWebSocket(t, private.Server.URL, &websocket.DialOptions{
		HTTPClient: private.Server.HTTP, Host: private.Host(3000), HTTPHeader: right,
	})
	harness.WantReply(t, private.Get(t, 3001, "/", right), 502, "exposeLocalhostPorts")

	var forks []struct{ Sandbox harness.Sandbox }
	private.Server.Call(t, "POST", "/sandboxes/"+private.ID+"/fork", nil, &forks)
	fork := fixture.Preview{Sandbox: private.Server.Connect(t, forks[0].Sandbox.ID), Server: private.Server}
	harness.WantReply(t, fork.Get(t, 3000, "/", right), 403, "trafficAccessToken")
	wantSeen(t, fork.Get(t, 3000, "/", http.Header{traffic: {fork.TrafficToken}}), map[string]string{"host": fork.Host(3000)})
	fork.Kill(t)

	// Public traffic opens neither Cubby's own ports nor raw TCP.
	harness.WantReply(t, public.Get(t, 49982, "/", nil), 403, "Cubby's own")
	harness.WantReply(t, public.Get(t, 49983, "/envs", nil), 401, "envdAccessToken")
	harness.WantReply(t, public.Get(t, 49999, "/contexts", nil), 403, "trafficAccessToken")
	harness.WantReply(t, public.Get(t, 5432, "/", http.Header{
		"Sec-Websocket-Protocol": {tunnel.Protocol}, traffic: {public.TrafficToken},
	}), 401, "envdAccessToken")
}

func ingressURL(t *testing.T, public, private fixture.Preview) {
	u := users.NewCLI(t, public.Server)
	// Like a browser, curl needs no DNS for a name beneath localhost.
	if seen := u.Here(`curl -sSf "$($CUBBY sandbox url ` + public.ID + ` 3001)/here"`); !strings.Contains(seen, "GET /here") {
		t.Errorf("curl got %s", seen)
	}
	u.Exits(0, "is private", "sandbox", "url", private.ID, "3000")
	u.Mentions(private.TrafficToken, "--json", "sandbox", "url", private.ID, "3000")
	u.Exits(1, "not a port", "sandbox", "url", public.ID, "65536")
	u.Exits(1, "Cubby's own", "sandbox", "url", public.ID, "49983")
}

func dialForwarded(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(harness.Timeout))
	return conn.(*net.TCPConn)
}

func wantDatabase(t *testing.T, address string) {
	t.Helper()
	conn := dialForwarded(t, address)
	sent := make([]byte, 4<<20)
	_, _ = rand.Read(sent)
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.CloseWrite()
	}()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, fmt.Appendf(nil, "hello\n%sbye\n", sent)) {
		t.Fatalf("sent %d bytes, and got %d others: %v", len(sent), len(got), err)
	}
}

func ingressPortForward(t *testing.T, p fixture.Preview) {
	u := users.NewCLI(t, p.Server)
	u.Exits(1, "not a port", "sandbox", "port-forward", p.ID, "80:http")
	u.Exits(1, "Cubby's own", "sandbox", "port-forward", p.ID, ":49982")
	interrupted, taken := fixture.StartForwarding(u, p.ID, ":5432")
	_, takenPort, _ := net.SplitHostPort(taken[0])
	u.Exits(1, "write :5432", "sandbox", "port-forward", p.ID, takenPort+":5432")
	u.Must(interrupted.Process.Signal(syscall.SIGINT))
	interrupted.Exits(130)

	process, addresses := fixture.StartForwarding(u, p.ID, ":5432", ":3999")
	database, closed := addresses[0], addresses[1]
	wantDatabase(t, database)
	knock := func(address string) {
		// The reset may come before the dial has returned.
		if conn, err := net.Dial("tcp", address); err == nil {
			t.Cleanup(func() { conn.Close() })
		}
	}
	knock(closed)
	process.ErrOut.Await(t, "nothing listens on 3999")

	open := bufio.NewReader(dialForwarded(t, database))
	greeting, _ := open.ReadString('\n')
	harness.WantSame(t, greeting, "hello\n")
	u.OK("sandbox", "pause", p.ID)
	if _, err := open.ReadByte(); !strings.Contains(fmt.Sprint(err), "reset") {
		t.Errorf("a connection that a pause cut ended with %v", err)
	}
	u.OK("sandbox", "resume", p.ID)
	wantDatabase(t, database)
	p.Server.Kill9(t)
	knock(database)
	process.ErrOut.Await(t, "port 5432 failed")
	p.Server.Restart(t)
	wantDatabase(t, database)

	p.Kill(t)
	knock(database)
	process.Exits(1)
}

func ingressPauseAndKill(t *testing.T, p fixture.Preview) {
	p.Server.Call(t, "POST", "/sandboxes/"+p.ID+"/pause", nil, nil)
	harness.WantReply(t, p.Get(t, 3443, "/woken", nil), 200, "GET /woken")
	held, err := p.Server.HTTP.Do(p.PortRequest(3001, "/held", nil))
	if err != nil {
		t.Fatal(err)
	}
	defer held.Body.Close()
	p.Kill(t)
	if body, err := io.ReadAll(held.Body); err == nil {
		t.Errorf("an answer that was cut passed as whole: %q", body)
	}
	harness.WantReply(t, p.Get(t, 3000, "/", nil), 502, "was not found")
}
