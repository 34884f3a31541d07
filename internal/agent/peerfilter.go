package agent

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// peerFilter accepts connections from one address only, and tracks those that are open. Processes in the sandbox must
// not reach the agent's ports: the agent would run their commands as root.
type peerFilter struct {
	peer netip.Addr
	// open holds each open *trackedConn as a key.
	open sync.Map
}

type connKey struct{}

// serve sets no timeouts: they would wake an idle sandbox, and expire during a pause.
func (f *peerFilter) serve(listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler: handler,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
	return server.Serve(filteredListener{listener, f})
}

// closeOthers closes every connection except the one that carries ctx's request.
func (f *peerFilter) closeOthers(ctx context.Context) {
	for key := range f.open.Range {
		if conn := key.(*trackedConn); ctx.Value(connKey{}) != conn {
			// The peer is gone, so unsent data is dropped rather than retransmitted.
			_ = conn.SetLinger(0)
			_ = conn.Close()
		}
	}
}

type filteredListener struct {
	net.Listener
	filter *peerFilter
}

func (l filteredListener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		peer, _ := accepted.RemoteAddr().(*net.TCPAddr)
		if peer.AddrPort().Addr().Unmap() != l.filter.peer {
			_ = accepted.Close()
			continue
		}
		conn := &trackedConn{TCPConn: accepted.(*net.TCPConn), filter: l.filter}
		l.filter.open.Store(conn, nil)
		return conn, nil
	}
}

// trackedConn embeds the concrete type to keep its sendfile and half-close.
type trackedConn struct {
	*net.TCPConn
	filter *peerFilter
	ahead  readAhead
}

func (c *trackedConn) Read(buffer []byte) (int, error) { return c.ahead.read(c.TCPConn, buffer) }

func (c *trackedConn) Close() error {
	c.filter.open.Delete(c)
	return c.TCPConn.Close()
}
