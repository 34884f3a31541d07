// Package link is a machine's only network connection: a veth pair between two network namespaces
// of its own, or a tap device in one. The host's sockets are created inside the gateway's
// namespace, so every machine has the same address and the host's network is never touched.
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

// Link is the gateway's end of the connection. It implements runtime.Link.
type Link struct {
	gateway *os.File

	mu    sync.Mutex
	conns map[*Conn]struct{}
	shut  bool
}

func newLink(gateway *os.File) *Link { return &Link{gateway: gateway, conns: map[*Conn]struct{}{}} }

// Open finds a link again by the file that Create pinned it to.
func Open(pin string) (*Link, error) {
	gateway, err := os.Open(pin)
	if err != nil {
		return nil, err
	}
	return newLink(gateway), nil
}

// Unpin lets the kernel free a link once nothing else holds it.
func Unpin(pin string) error {
	err := unix.Unmount(pin, unix.MNT_DETACH)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("unmounting %s: %w", pin, err)
	}
	return nil
}

// InGateway runs work on a thread in the gateway's namespace. Sockets created on that goroutine stay there.
func (l *Link) InGateway(work func() error) error {
	restore, err := saveNamespace()
	if err != nil {
		return err
	}
	defer restore()
	if err := enter(l.gateway); err != nil {
		return err
	}
	return work()
}

// Dial connects to a TCP port of the machine.
func (l *Link) Dial(ctx context.Context, port int) (runtime.Conn, error) {
	dialed, err := l.dialInGateway(ctx, port)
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

// dialInGateway holds a thread only until the socket is created, since a machine can keep any number of dials waiting.
func (l *Link) dialInGateway(ctx context.Context, port int) (net.Conn, error) {
	restore, err := saveNamespace()
	if err != nil {
		return nil, err
	}
	defer restore()
	if err := enter(l.gateway); err != nil {
		return nil, err
	}
	inGateway := true
	// Keep-alive probes would wake idle machines, and Close cuts dead connections anyway.
	dialer := net.Dialer{KeepAlive: -1, Control: func(string, string, syscall.RawConn) error {
		if !inGateway { // Package net retries when ports are short, and that socket would be in the host's namespace.
			return syscall.EADDRINUSE
		}
		inGateway = false
		restore()
		return nil
	}}
	return dialer.DialContext(ctx, "tcp4", net.JoinHostPort(agentapi.GuestIP, strconv.Itoa(port)))
}

// Close cuts every dialled connection, since a dead machine sends no reset.
func (l *Link) Close() {
	l.SetShut(true)
	l.gateway.Close()
}

func (l *Link) SetShut(shut bool) {
	l.mu.Lock()
	l.shut = shut
	l.mu.Unlock()
	if shut {
		l.Cut()
	}
}

func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.conns {
		// An orderly close would keep the namespace alive while it waited for the peer.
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

func (c *Conn) Close() error {
	c.link.mu.Lock()
	delete(c.link.conns, c)
	c.link.mu.Unlock()
	return c.TCPConn.Close()
}
