// Package tunnel carries one TCP connection over a WebSocket, so it passes through any proxy that preview URLs pass
// through. Binary messages hold the bytes, and a text message is a half-close. A WebSocket that ends in any other way
// is a TCP reset.
package tunnel

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/coder/websocket"
)

// Protocol is the WebSocket subprotocol that requests a tunnel to a sandbox's port.
const Protocol = "tcp.v1.cubby"

const (
	chunkBytes = 64 << 10
	endOfBytes = "EOF"
)

// Conn is a TCP connection.
type Conn interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// Join relays until both directions have ended, one fails, or ctx ends. It closes both connections.
func Join(ctx context.Context, socket *websocket.Conn, conn Conn) error {
	defer conn.Close()
	defer func() { _ = socket.CloseNow() }()
	// Messages are streamed, so their size costs nothing.
	socket.SetReadLimit(-1)
	ended := make(chan error, 3)
	go func() { ended <- send(ctx, socket, conn) }()
	go func() {
		ended <- receive(ctx, socket, conn)
		// A peer that has half-closed may still die while this side is sending.
		if _, _, err := socket.Reader(ctx); websocket.CloseStatus(err) != websocket.StatusNormalClosure {
			ended <- errors.Join(net.ErrClosed, err)
		}
	}()
	for range 2 {
		var err error
		select {
		case err = <-ended:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			// Reset the connection: a normal close would make a truncated stream look complete.
			_ = conn.SetLinger(0)
			return err
		}
	}
	_ = socket.Close(websocket.StatusNormalClosure, "") // The peer may have closed first.
	return nil
}

func send(ctx context.Context, socket *websocket.Conn, conn Conn) error {
	buffer := make([]byte, chunkBytes)
	for {
		length, err := conn.Read(buffer)
		if errors.Is(err, io.EOF) {
			return socket.Write(ctx, websocket.MessageText, []byte(endOfBytes))
		}
		if err == nil {
			err = socket.Write(ctx, websocket.MessageBinary, buffer[:length])
		}
		if err != nil {
			return err
		}
	}
}

func receive(ctx context.Context, socket *websocket.Conn, conn Conn) error {
	buffer := make([]byte, chunkBytes)
	for {
		kind, message, err := socket.Reader(ctx)
		if err != nil {
			return err
		}
		if kind == websocket.MessageText {
			_, err := io.Copy(io.Discard, message)
			// CloseWrite fails only if the connection is gone, which send detects.
			_ = conn.CloseWrite()
			return err
		}
		// The wrapper hides ReadFrom, which would allocate a buffer for each message.
		if _, err := io.CopyBuffer(struct{ io.Writer }{conn}, message, buffer); err != nil {
			return err
		}
	}
}
