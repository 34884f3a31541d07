package fake

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// pipe is one direction of a connection. Unlike with net.Pipe, a write never waits for the reader.
type pipe struct {
	mu       sync.Mutex
	readable sync.Cond
	data     bytes.Buffer
	deadline time.Time

	readClosed, writeClosed bool
}

func (p *pipe) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.readable.Broadcast()
}

// conn implements runtime.Conn in memory.
type conn struct{ in, out *pipe }

func newConnPair() (client, server *conn) {
	up, down := new(pipe), new(pipe)
	up.readable.L, down.readable.L = &up.mu, &down.mu
	return &conn{in: down, out: up}, &conn{in: up, out: down}
}

func (c *conn) Read(into []byte) (int, error) {
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	for {
		switch {
		case c.in.readClosed:
			return 0, net.ErrClosed
		case !c.in.deadline.IsZero() && !time.Now().Before(c.in.deadline):
			return 0, os.ErrDeadlineExceeded
		case c.in.data.Len() > 0:
			return c.in.data.Read(into)
		case c.in.writeClosed:
			return 0, io.EOF
		}
		c.in.readable.Wait()
	}
}

func (c *conn) Write(data []byte) (written int, err error) {
	c.out.update(func() {
		if c.out.readClosed || c.out.writeClosed {
			err = syscall.EPIPE
			return
		}
		written, err = c.out.data.Write(data)
	})
	return written, err
}

func (c *conn) CloseWrite() error {
	c.out.update(func() { c.out.writeClosed = true })
	return nil
}

func (c *conn) Close() error {
	c.in.update(func() { c.in.readClosed = true })
	return c.CloseWrite()
}

func (c *conn) SetReadDeadline(at time.Time) error {
	c.in.update(func() { c.in.deadline = at })
	if left := time.Until(at); left > 0 {
		time.AfterFunc(left, func() { c.in.update(func() {}) })
	}
	return nil
}

func (c *conn) SetDeadline(at time.Time) error   { return c.SetReadDeadline(at) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil }
func (c *conn) SetLinger(int) error              { return nil }
func (c *conn) LocalAddr() net.Addr              { return new(net.TCPAddr) }
func (c *conn) RemoteAddr() net.Addr             { return new(net.TCPAddr) }

// listener accepts the connections to all of an agent's ports, until its machine stops.
type listener struct {
	conns   chan net.Conn
	stopped <-chan struct{}
}

func (l listener) Accept() (net.Conn, error) {
	select {
	case accepted := <-l.conns:
		return accepted, nil
	case <-l.stopped:
		return nil, net.ErrClosed
	}
}

func (l listener) Close() error   { return nil }
func (l listener) Addr() net.Addr { return new(net.TCPAddr) }
