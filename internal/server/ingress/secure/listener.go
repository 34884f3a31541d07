package secure

import (
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	firstByteTimeout = 30 * time.Second
	// handshakeRecord is the first byte of every TLS connection, and of no HTTP request.
	handshakeRecord = 0x16
)

// Listen speaks TLS, offering HTTP/2. Clients on this machine may also speak
// plain HTTP, so that they need neither DNS nor trust in the certificate.
func Listen(inner net.Listener, certificate *Certificate) net.Listener {
	l := &listener{
		Listener: inner,
		config:   &tls.Config{GetCertificate: certificate.get, NextProtos: []string{"h2", "http/1.1"}},
		ready:    make(chan accepted),
		closed:   make(chan struct{}),
	}
	go l.acceptAll()
	return l
}

type listener struct {
	net.Listener
	config  *tls.Config
	ready   chan accepted
	closed  chan struct{}
	closing sync.Once
}

type accepted struct {
	conn net.Conn
	err  error
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case next := <-l.ready:
		return next.conn, next.err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return l.Listener.Close()
}

func (l *listener) acceptAll() {
	for {
		conn, err := l.Listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			l.deliver(accepted{err: err}) // The server backs off before it asks again.
		case isLocal(conn):
			go l.sniff(conn.(*net.TCPConn))
		default:
			l.deliver(accepted{conn: tls.Server(conn, l.config)})
		}
	}
}

func (l *listener) deliver(next accepted) {
	select {
	case l.ready <- next:
	case <-l.closed:
		if next.conn != nil {
			next.conn.Close()
		}
	}
}

func isLocal(conn net.Conn) bool {
	peer := conn.RemoteAddr().(*net.TCPAddr).IP
	return peer.IsLoopback() || peer.Equal(conn.LocalAddr().(*net.TCPAddr).IP)
}

func (l *listener) sniff(conn *net.TCPConn) {
	switch first, err := peek(conn); {
	case err != nil:
		conn.Close()
	case first == handshakeRecord:
		l.deliver(accepted{conn: tls.Server(conn, l.config)})
	default:
		l.deliver(accepted{conn: conn})
	}
}

// peek leaves the byte in the socket, so that the connection needs no wrapper.
func peek(conn *net.TCPConn) (byte, error) {
	raw, err := conn.SyscallConn()
	if err := errors.Join(err, conn.SetReadDeadline(time.Now().Add(firstByteTimeout))); err != nil {
		return 0, err
	}
	var first [1]byte
	// Any other failure comes again when the server reads.
	err = raw.Read(func(fd uintptr) bool {
		_, _, err := syscall.Recvfrom(int(fd), first[:], syscall.MSG_PEEK)
		return !errors.Is(err, syscall.EAGAIN)
	})
	return first[0], errors.Join(err, conn.SetReadDeadline(time.Time{}))
}
