package agent

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// tunnel serves CONNECT, by which the host reaches a server that listens only on loopback.
func tunnel(w http.ResponseWriter, r *http.Request) {
	target, err := netip.ParseAddrPort(r.Host)
	if err != nil || !target.Addr().IsLoopback() {
		http.Error(w, "a tunnel leads only to 127.0.0.1:PORT", http.StatusBadRequest)
		return
	}
	// net/http cancels the context of a client that has sent all its data and half-closed.
	inside, err := dialLoopback(context.WithoutCancel(r.Context()), target.Port())
	if err != nil {
		http.Error(w, fmt.Sprintf("nothing listens on port %d", target.Port()), http.StatusBadGateway)
		return
	}
	defer inside.Close()
	hijacked, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	outside := hijacked.(*trackedConn)
	defer outside.Close()
	if _, err := io.WriteString(outside, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return
	}
	early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))

	relay := func(to *net.TCPConn, from io.Reader) {
		// The wrappers hide splice, whose pipes hold more memory and take twice the system calls.
		if _, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}); err != nil || to.CloseWrite() != nil {
			_, _ = inside.Close(), outside.Close()
		}
	}
	var inbound sync.WaitGroup
	inbound.Go(func() { relay(inside, io.MultiReader(early, outside)) })
	relay(outside.TCPConn, inside)
	inbound.Wait()
}

func dialLoopback(ctx context.Context, port uint16) (conn *net.TCPConn, err error) {
	dialer := net.Dialer{KeepAlive: -1}
	for _, address := range loopbacks {
		if conn, err = dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(address, port)); err == nil {
			break
		}
	}
	return conn, err
}
