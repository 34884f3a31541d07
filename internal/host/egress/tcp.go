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
	// sniffTimeout is how long a client has to state a name that the proxy has reason to expect.
	sniffTimeout = 10 * time.Second
	// shortSniffTimeout is for a client that will be denied unless it states a name.
	shortSniffTimeout = time.Second
)

// serverSpeaksFirst holds the ports of FTP, SSH, Telnet, SMTP, POP3, IMAP, MySQL, NATS and VNC,
// whose clients would never state a name.
var serverSpeaksFirst = []uint16{21, 22, 23, 25, 110, 143, 587, 3306, 4222, 5900}

func (p *SandboxProxy) acceptStreams() {
	for {
		conn, err := p.tcp.AcceptTCP()
		if err != nil {
			if !p.backOff() {
				return
			}
			continue
		}
		local := conn.LocalAddr().(*net.TCPAddr).AddrPort()
		tried := attempt{protocol: protoTCP, to: netip.AddrPortFrom(local.Addr().Unmap(), local.Port())}
		started := p.startFlow(tried, func(ctx context.Context, f *flow) {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { reset(conn) })()
			if !p.serveStream(ctx, f, conn, tried) || ctx.Err() != nil {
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

// serveStream reports whether the connection ended cleanly.
func (p *SandboxProxy) serveStream(ctx context.Context, f *flow, conn *net.TCPConn, tried attempt) bool {
	b := p.binding.Load()
	if b.answersAt(tried.to) {
		p.serveLookups(ctx, conn)
		return true
	}
	if offered := p.service.Load(); offered != nil && tried.to == netip.AddrPortFrom(gatewayAddress, httpPort) {
		p.serveHTTP(context.WithValue(ctx, ownerKey{}, b.Owner), conn, nil, *offered)
		return true
	}
	client := &peekedConn{TCPConn: conn}
	if timeout := p.sniffTimeoutFor(b, tried.to); timeout > 0 {
		tried.protocol, tried.name = client.sniff(timeout)
	}
	if tried.protocol == protoTCP {
		tried.name = p.impliedName(b, tried.to)
	}
	a, v := p.admitFlow(ctx, f, tried)
	switch {
	case !v.allowed:
		return false
	// Each request on a connection can name another host, so each is checked.
	case a.host == a.name && (a.protocol == protoHTTP || a.protocol == protoTLS && b.intercepts(a.name, a.port)):
		p.proxyRequests(ctx, client, a)
		return true
	}
	remote, err := p.dial(ctx, a)
	if err != nil {
		p.recordFailure(ctx, a, err)
		return false
	}
	return relay(ctx, client, remote)
}

// sniffTimeoutFor returns how long to wait for the client to state a name, or 0 when the address alone decides.
func (p *SandboxProxy) sniffTimeoutFor(b *policyBinding, to netip.AddrPort) time.Duration {
	if slices.Contains(serverSpeaksFirst, to.Port()) {
		return 0
	}
	names, web := p.names.namesFor(to.Addr()), to.Port() == httpPort || to.Port() == httpsPort
	passes := p.evaluator(b, destination{host: to.Addr().String(), port: to.Port()}, false)(to.Addr()).allowed
	mayIntercept := slices.ContainsFunc(names, func(name string) bool { return b.intercepts(name, to.Port()) }) ||
		to.Port() == httpsPort && len(b.Rules)+len(b.sources.logins) > 0
	switch {
	case passes && (mayIntercept || web && p.hasUpstream(to.Addr().String())):
		return sniffTimeout
	case passes, len(b.names) == 0 && !fakeIPs.Contains(to.Addr()):
		return 0
	case len(names) > 0:
		return sniffTimeout
	}
	return shortSniffTimeout
}

func (p *SandboxProxy) recordFailure(ctx context.Context, a *admission, err error) {
	if ctx.Err() == nil {
		p.record(p.binding.Load(), a.attempt, describeFailure(err))
	}
}

// relay copies both ways, in the kernel where it can, until both have ended or either fails.
func relay(ctx context.Context, client *peekedConn, remote net.Conn) bool {
	defer remote.Close()
	abort := func() { reset(client.TCPConn); reset(remote) }
	defer context.AfterFunc(ctx, abort)()
	forward := func(to, from net.Conn, first []byte) (err error) {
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
	go func() { sent <- forward(remote, client.TCPConn, client.peeked) }()
	received := forward(client.TCPConn, remote, nil)
	return <-sent == nil && received == nil
}
