package agent

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

func TestOnlyTheGatewayIsAccepted(t *testing.T) {
	a := startAgent(t)
	for _, address := range []string{a.controlAddr, strings.TrimPrefix(a.envdURL, "http://")} {
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).DialContext(t.Context(), "tcp", address)
		a.ok(err)
		_, _ = io.WriteString(conn, "GET /health HTTP/1.0\r\n\r\n")
		received, _ := io.ReadAll(conn)
		a.ok(conn.Close())
		a.equal(string(received), "")
	}
}

// throughTunnel sends everything at once, half-closes, and returns the status and the response.
func (a *testAgent) throughTunnel(target, data string) string {
	conn, err := (&net.Dialer{}).DialContext(a.Context(), "tcp", a.controlAddr)
	a.ok(err)
	defer func() { _ = conn.Close() }()
	_, err = fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n%s", target, data)
	a.ok(err, conn.(*net.TCPConn).CloseWrite())
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	a.ok(err)
	received, err := io.ReadAll(response.Body)
	a.ok(err, response.Body.Close())
	return fmt.Sprint(response.StatusCode, " ", string(received))
}

func TestTunnelReachesLoopbackAndPassesOnHalfClose(t *testing.T) {
	a := startAgent(t)
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		listener := a.listen(address)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				n, _ := io.Copy(io.Discard, conn)
				_, _ = fmt.Fprint(conn, n)
				_ = conn.Close()
			}
		}()
		target := fmt.Sprint("127.0.0.1:", listener.Addr().(*net.TCPAddr).Port)
		a.equal(a.throughTunnel(target, strings.Repeat("x", 100000)), "200 100000")
		a.ok(listener.Close())
		a.contains(a.throughTunnel(target, ""), "502 nothing listens")
	}
	a.contains(a.throughTunnel("no-port", ""), "400 ")
}
