// Package jupyter is a client of the Jupyter messaging protocol, and finds the installed Jupyter kernels. An idle
// client runs no timer.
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

	"cubby/internal/util/wait"
)

// subscribeTimeout is how long after a Jupyter kernel's reply its IOPub status may follow, before another probe.
var subscribeTimeout = wait.Backoff{Min: 5 * time.Millisecond, Max: 100 * time.Millisecond}

// Client is a connection to one Jupyter kernel. It serves one Subscription at a time.
type Client struct {
	key, sessionID        string
	shell, control, iopub *socket
	current               atomic.Pointer[Subscription]
	broken                func(error)
}

// Subscription receives all of the Jupyter kernel's messages until it is closed.
type Subscription struct {
	// Messages is unbuffered, so a slow receiver applies backpressure to the Jupyter kernel.
	Messages chan Message
	closed   chan struct{}
}

// Subscribe opens a subscription. The previous subscription must be closed.
func (c *Client) Subscribe() *Subscription {
	subscription := &Subscription{Messages: make(chan Message), closed: make(chan struct{})}
	c.current.Store(subscription)
	return subscription
}

// Close discards all later messages.
func (s *Subscription) Close() { close(s.closed) }

// Dial returns once a starting Jupyter kernel is ready for code. It calls broken, which must cancel ctx, for each
// channel that fails before Close.
func Dial(ctx context.Context, to Connection, broken func(error)) (_ *Client, err error) {
	c := &Client{key: to.Key, sessionID: rand.Text(), broken: broken}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	for _, channel := range []struct {
		name   string
		socket **socket
		port   int
		kind   string
	}{
		{"shell", &c.shell, to.Shell, "DEALER"},
		{"control", &c.control, to.Control, "DEALER"},
		{"iopub", &c.iopub, to.IOPub, "SUB"},
	} {
		network, address := to.address(channel.port)
		if *channel.socket, err = dialSocket(ctx, network, address, channel.kind, c.sessionID); err != nil {
			return nil, err
		}
		go c.receive(channel.name, *channel.socket)
	}
	const subscribeToAll = 1
	if err := c.iopub.send([]byte{subscribeToAll}); err != nil {
		return nil, err
	}
	for failures, received := 0, false; !received; failures++ {
		if received, err = c.probe(ctx, subscribeTimeout.Delay(failures)); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// probe reports whether IOPub messages arrive. A Jupyter kernel drops what it publishes before it has noticed the
// ZeroMQ subscription.
func (c *Client) probe(ctx context.Context, timeout time.Duration) (bool, error) {
	subscription := c.Subscribe()
	defer subscription.Close()
	if _, err := c.Ping(); err != nil {
		return false, err
	}
	var tooLate <-chan time.Time
	for received := false; !received || tooLate == nil; {
		select {
		case message := <-subscription.Messages:
			received = received || message.Type == "status"
			if message.Type == "kernel_info_reply" {
				tooLate = time.After(timeout)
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
		frames, err := readFrames(from.in, MaxMessageBytes)
		if err != nil {
			c.reportBroken(channel, err)
			return
		}
		if message, ok := decode(frames); ok {
			c.deliver(message)
		}
	}
}

func (c *Client) deliver(message Message) {
	if subscription := c.current.Load(); subscription != nil {
		select {
		case subscription.Messages <- message:
		case <-subscription.closed:
		}
	}
}

func (c *Client) reportBroken(channel string, err error) {
	switch {
	case errors.Is(err, net.ErrClosed), errors.Is(err, os.ErrClosed):
		// Close was called.
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		c.broken(fmt.Errorf("its %s channel was closed", channel))
	default:
		c.broken(fmt.Errorf("its %s channel failed: %w", channel, err))
	}
}

// Ping sends a kernel_info_request and returns its id. The Jupyter kernel responds with a reply and a status.
func (c *Client) Ping() (id string, err error) {
	return c.send(c.shell, "kernel_info_request", map[string]any{})
}

// Execute sends code, and returns the request's id. Silent code is not counted or stored in the history, and has no
// result.
func (c *Client) Execute(code string, silent bool) (id string, err error) {
	return c.send(c.shell, "execute_request", map[string]any{
		"code": code, "silent": silent, "store_history": !silent,
		"user_expressions": struct{}{}, "allow_stdin": false, "stop_on_error": false,
	})
}

// Interrupt is for Jupyter kernels that take a message in place of SIGINT.
func (c *Client) Interrupt() error {
	_, err := c.send(c.control, "interrupt_request", map[string]any{})
	return err
}

// Close closes the sockets, and leaves the Jupyter kernel running.
func (c *Client) Close() {
	for _, each := range []*socket{c.shell, c.control, c.iopub} {
		if each != nil {
			_ = each.Close()
		}
	}
}
