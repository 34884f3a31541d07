package egress

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	// openingTimeout is for a client to state a name that the gate has reason to expect.
	openingTimeout = 10 * time.Second
	// lastWordTimeout is for one that will be denied unless it states a name.
	lastWordTimeout = time.Second
)

// serverSpeaksFirst holds the ports of FTP, SSH, Telnet, SMTP, POP3, IMAP, MySQL, NATS and VNC, whose clients would never state a name.
var serverSpeaksFirst = []uint16{21, 22, 23, 25, 110, 143, 587, 3306, 4222, 5900}

func (g *SandboxProxy) acceptStreams() {
	for {
		conn, err := g.streams.AcceptTCP()
		if err != nil {
			if !g.pause() {
				return
			}
			continue
		}
		local := conn.LocalAddr().(*net.TCPAddr).AddrPort()
		tried := attempt{protocol: overTCP, to: netip.AddrPortFrom(local.Addr().Unmap(), local.Port())}
		started := g.start(tried, func(ctx context.Context, f *flow) {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { reset(conn) })()
			if !g.serveStream(ctx, f, conn, tried) || ctx.Err() != nil {
				reset(conn)
			}
		})
		if !started {
			reset(conn)
		}
	}
}

// reset makes the other end fail at once, where a plain close would look like the end of the data.
func reset(conn net.Conn) {
	if stream, ok := conn.(*net.TCPConn); ok {
		_ = stream.SetLinger(0)
	}
	conn.Close()
}

// serveStream says whether the connection ended in good order.
func (g *SandboxProxy) serveStream(ctx context.Context, f *flow, conn *net.TCPConn, tried attempt) bool {
	t := g.tenancy.Load()
	if t.answersAt(tried.to) {
		g.serveLookups(ctx, conn)
		return true
	}
	if offered := g.service.Load(); offered != nil && tried.to == netip.AddrPortFrom(gatewayAddress, httpPort) {
		g.serveHTTP(context.WithValue(ctx, ownerKey{}, t.Owner), conn, nil, *offered)
		return true
	}
	client := &overheard{TCPConn: conn}
	if timeout := g.patienceForName(t, tried.to); timeout > 0 {
		tried.protocol, tried.name = client.listen(timeout)
	}
	if tried.protocol == overTCP {
		tried.name = g.impliedName(t, tried.to)
	}
	a, v := g.enter(ctx, f, tried)
	switch {
	case !v.allowed:
		return false
	// Each request on a connection can name another host, so each is checked.
	case a.protocol == overHTTP && a.host == a.name, g.intercepts(t, tried) && a.host == a.name:
		g.proxyRequests(ctx, client, a)
		return true
	}
	remote, err := g.dial(ctx, a)
	if err != nil {
		g.recordFailure(ctx, a, err)
		return false
	}
	return relay(ctx, client, remote)
}

// patienceForName is zero when the address alone decides.
func (g *SandboxProxy) patienceForName(t *tenancy, to netip.AddrPort) time.Duration {
	if slices.Contains(serverSpeaksFirst, to.Port()) {
		return 0
	}
	names, web := g.names.of(to.Addr()), to.Port() == httpPort || to.Port() == httpsPort
	passes := g.judge(t, destination{host: to.Addr().String(), port: to.Port()}, false)(to.Addr()).allowed
	switch {
	case passes && (t.intercepts(names...) || t.sources.hasLogin(to.Port(), names...) || to.Port() == httpsPort && len(t.Rules)+len(t.sources.logins) > 0 || web && g.hasUpstream(to.Addr().String())):
		return openingTimeout
	case passes:
		return 0
	case len(names) > 0 && (len(t.names) > 0 || standIns.Contains(to.Addr())):
		return openingTimeout
	case len(t.names) > 0 || standIns.Contains(to.Addr()):
		return lastWordTimeout
	}
	return 0
}

func (g *SandboxProxy) recordFailure(ctx context.Context, a *admission, err error) {
	if ctx.Err() == nil {
		g.record(g.tenancy.Load(), a.attempt, describeFailure(err))
	}
}

// relay copies both ways, in the kernel where it can, until both have ended or either fails.
func relay(ctx context.Context, client *overheard, remote net.Conn) bool {
	defer remote.Close()
	abort := func() { reset(client.TCPConn); reset(remote) }
	defer context.AfterFunc(ctx, abort)()
	pour := func(to, from net.Conn, first []byte) (err error) {
		if len(first) > 0 {
			_, err = to.Write(first)
		}
		if err == nil {
			_, err = io.Copy(to, from)
		}
		if err != nil {
			abort()
			return err
		}
		// It fails only if that end is gone, which the other direction will find.
		_ = to.(interface{ CloseWrite() error }).CloseWrite()
		return nil
	}
	sent := make(chan error, 1)
	go func() { sent <- pour(remote, client.TCPConn, client.heard) }()
	received := pour(client.TCPConn, remote, nil)
	return <-sent == nil && received == nil
}
