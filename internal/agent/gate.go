package agent

import (
	"context"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
)

// gate admits one peer to the agent's ports, and knows each open connection.
// Processes in the sandbox must stay out: the agent would make them root.
type gate struct {
	peer netip.Addr

	mu   sync.Mutex
	open map[*gatedConn]struct{}
}

type connKey struct{}

func newGate(peer netip.Addr) *gate {
	return &gate{peer: peer, open: map[*gatedConn]struct{}{}}
}

// serve sets no timeouts: they would wake an idle sandbox, and expire during a pause.
func (g *gate) serve(listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler: handler,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
	return server.Serve(gatedListener{listener, g})
}

// closeOthers closes every connection but the one whose request has this context.
func (g *gate) closeOthers(ctx context.Context) {
	g.mu.Lock()
	conns := slices.Collect(maps.Keys(g.open))
	g.mu.Unlock()
	for _, conn := range conns {
		if ctx.Value(connKey{}) != conn {
			// Nobody will take what is unsent, so it is dropped rather than retried.
			_ = conn.SetLinger(0)
			_ = conn.Close()
		}
	}
}

type gatedListener struct {
	net.Listener
	gate *gate
}

func (l gatedListener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		peer, _ := accepted.RemoteAddr().(*net.TCPAddr)
		if peer.AddrPort().Addr().Unmap() != l.gate.peer {
			_ = accepted.Close()
			continue
		}
		conn := &gatedConn{TCPConn: accepted.(*net.TCPConn), gate: l.gate}
		l.gate.mu.Lock()
		l.gate.open[conn] = struct{}{}
		l.gate.mu.Unlock()
		return conn, nil
	}
}

// gatedConn embeds the concrete type to keep its sendfile and half-close.
type gatedConn struct {
	*net.TCPConn
	gate  *gate
	ahead readAhead
}

func (c *gatedConn) Read(buffer []byte) (int, error) { return c.ahead.read(c.TCPConn, buffer) }

func (c *gatedConn) Close() error {
	c.gate.mu.Lock()
	delete(c.gate.open, c)
	c.gate.mu.Unlock()
	return c.TCPConn.Close()
}
