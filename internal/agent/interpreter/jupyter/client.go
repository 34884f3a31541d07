// Package jupyter speaks Jupyter's messaging protocol to one kernel, and finds
// the kernels that are installed. An idle client has no timer running.
package jupyter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/go-zeromq/zmq4"
)

// subscribeWait is how long after a kernel's first reply its broadcast may follow.
const subscribeWait = 100 * time.Millisecond

// Client is connected to a kernel. It serves one exchange at a time.
type Client struct {
	key, session          string
	shell, control, iopub *socket
	current               atomic.Pointer[Exchange]
	broken                func(error)
}

// Exchange takes all that the kernel says until it is closed.
type Exchange struct {
	// Messages has no queue: while nobody receives, nothing is read from the kernel.
	Messages chan Message
	closed   chan struct{}
}

// Listen opens an exchange. The one before it must be closed.
func (c *Client) Listen() *Exchange {
	exchange := &Exchange{Messages: make(chan Message), closed: make(chan struct{})}
	c.current.Store(exchange)
	return exchange
}

// Close drops whatever the kernel says from now on.
func (e *Exchange) Close() { close(e.closed) }

// Connect returns once a starting kernel is ready for code. It calls broken,
// which must end ctx, for each channel that fails before Close.
func Connect(ctx context.Context, to Connection, broken func(error)) (_ *Client, err error) {
	c := &Client{key: to.Key, session: rand.Text(), broken: broken}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	for _, channel := range []struct {
		name   string
		socket **socket
		port   int
		kind   zmq4.SocketType
	}{{"shell", &c.shell, to.Shell, zmq4.Dealer}, {"control", &c.control, to.Control, zmq4.Dealer}, {"iopub", &c.iopub, to.IOPub, zmq4.Sub}} {
		network, address := to.address(channel.port)
		if *channel.socket, err = dial(ctx, network, address, channel.kind, c.session); err != nil {
			return nil, err
		}
		go c.receive(channel.name, *channel.socket)
	}
	const subscribeToAll = 1
	if err := c.iopub.send([]byte{subscribeToAll}); err != nil {
		return nil, err
	}
	for heard := false; !heard; {
		if heard, err = c.probe(ctx); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// probe reports whether broadcasts arrive. A kernel drops those that it makes
// before it has noticed the subscription.
func (c *Client) probe(ctx context.Context) (bool, error) {
	exchange := c.Listen()
	defer exchange.Close()
	if _, err := c.Ping(); err != nil {
		return false, err
	}
	var tooLate <-chan time.Time
	for heard := false; !heard || tooLate == nil; {
		select {
		case message := <-exchange.Messages:
			heard = heard || message.Type == "status"
			if message.Type == "kernel_info_reply" {
				tooLate = time.After(subscribeWait)
			}
		case <-tooLate:
			return false, nil
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
	}
	return true, nil
}

func (c *Client) receive(channel string, from *socket) {
	for {
		frames, err := readFrames(from.conn.in, MaxMessageBytes)
		if err != nil {
			c.lose(channel, err)
			return
		}
		if message, ok := decode(frames); ok {
			c.deliver(message)
		}
	}
}

func (c *Client) deliver(message Message) {
	if exchange := c.current.Load(); exchange != nil {
		select {
		case exchange.Messages <- message:
		case <-exchange.closed:
		}
	}
}

func (c *Client) lose(channel string, err error) {
	switch {
	case errors.Is(err, net.ErrClosed), errors.Is(err, os.ErrClosed):
		// This side has hung up.
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		c.broken(fmt.Errorf("its %s channel was closed", channel))
	default:
		c.broken(fmt.Errorf("its %s channel failed: %w", channel, err))
	}
}

// Ping sends a request that runs nothing, and returns its id. A kernel answers with a reply and a status.
func (c *Client) Ping() (id string, err error) {
	return c.send(c.shell, "kernel_info_request", struct{}{})
}

// Execute sends code, and returns the request's id. Silent code is not counted
// or remembered, and has no result.
func (c *Client) Execute(code string, silent bool) (id string, err error) {
	return c.send(c.shell, "execute_request", map[string]any{
		"code": code, "silent": silent, "store_history": !silent,
		"user_expressions": struct{}{}, "allow_stdin": false, "stop_on_error": false,
	})
}

// Interrupt is for kernels that take a message in place of a signal.
func (c *Client) Interrupt() error {
	_, err := c.send(c.control, "interrupt_request", struct{}{})
	return err
}

func (c *Client) send(to *socket, kind string, content any) (id string, err error) {
	id = rand.Text()
	frames, err := encode(c.key, c.session, id, kind, content)
	if err != nil {
		return "", err
	}
	return id, to.send(frames...)
}

// Close hangs up, and leaves the kernel running.
func (c *Client) Close() {
	for _, each := range []*socket{c.shell, c.control, c.iopub} {
		if each != nil {
			_ = each.conn.Close()
		}
	}
}
