// Package link is a machine's only wire: a veth pair between two network
// namespaces of its own, or a tap device in one. The host's sockets are made inside the gateway's
// namespace, so every machine has the same address and the host's network is
// never touched.
package link

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/proto/agentapi"
)

// Link is the gateway's end of the wire.
type Link struct {
	gateway *os.File

	mu    sync.Mutex
	conns map[*Conn]struct{}
	shut  bool
}

// Open finds a link again by the file that Create pinned it to.
func Open(pin string) (*Link, error) {
	gateway, err := os.Open(pin)
	if err != nil {
		return nil, err
	}
	return &Link{gateway: gateway, conns: map[*Conn]struct{}{}}, nil
}

// Unpin lets the kernel free a link once nothing else holds it.
func Unpin(pin string) error {
	err := unix.Unmount(pin, unix.MNT_DETACH)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("unmounting %s: %w", pin, err)
	}
	return nil
}

// InGateway runs work on a thread in the gateway's namespace. Sockets that it
// makes on that goroutine stay there.
func (l *Link) InGateway(work func() error) error {
	return awayFromHome(func() error {
		if err := enter(l.gateway); err != nil {
			return err
		}
		return work()
	})
}

// Dial connects to a TCP port of the machine.
func (l *Link) Dial(ctx context.Context, port int) (runtime.Conn, error) {
	dialed, err := l.connect(ctx, port)
	if err != nil {
		return nil, err
	}
	conn := &Conn{TCPConn: dialed.(*net.TCPConn), link: l}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.shut {
		dialed.Close()
		return nil, net.ErrClosed
	}
	l.conns[conn] = struct{}{}
	return conn, nil
}

// connect holds a thread only until the socket is made, since a machine can keep any number of connects waiting.
func (l *Link) connect(ctx context.Context, port int) (net.Conn, error) {
	goHome, err := leaveHome()
	if err != nil {
		return nil, err
	}
	defer goHome()
	if err := enter(l.gateway); err != nil {
		return nil, err
	}
	away := true
	// Keep-alive probes would wake idle machines, and Close cuts dead connections anyway.
	dialer := net.Dialer{KeepAlive: -1, Control: func(string, string, syscall.RawConn) error {
		if !away { // Package net tries again when ports are short, and that socket is the host's.
			return syscall.EADDRINUSE
		}
		away = false
		goHome()
		return nil
	}}
	return dialer.DialContext(ctx, "tcp4", net.JoinHostPort(agentapi.GuestIP, strconv.Itoa(port)))
}

// Close cuts every dialled connection, since a dead machine sends no reset.
func (l *Link) Close() {
	l.SetShut(true)
	l.gateway.Close()
}

// SetShut cuts the dialled connections and refuses new ones, or allows them again.
func (l *Link) SetShut(shut bool) {
	l.mu.Lock()
	l.shut = shut
	l.mu.Unlock()
	if shut {
		l.Cut()
	}
}

// Cut ends the connections that there are, and allows new ones.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.conns {
		// An orderly close would keep the namespace alive while it waited for an answer.
		_ = conn.SetLinger(0)
		conn.TCPConn.Close()
	}
	clear(l.conns)
}

// Conn is a connection to a machine that ends when its link does.
type Conn struct {
	*net.TCPConn
	link *Link
}

// Close closes the connection.
func (c *Conn) Close() error {
	c.link.mu.Lock()
	delete(c.link.conns, c)
	c.link.mu.Unlock()
	return c.TCPConn.Close()
}
