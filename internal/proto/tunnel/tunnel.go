// Package tunnel carries one TCP connection in a WebSocket, which passes any
// proxy that previews pass. Binary messages hold the bytes, and a text message
// ends its sender's direction. A WebSocket that ends otherwise is a reset.
package tunnel

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/coder/websocket"
)

// Protocol is the subprotocol by which a request for a sandbox's port asks for a tunnel.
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
		// A peer that has sent all may still die while we are sending.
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
			// A plain close would pass a cut stream off as a whole one.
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
			// It fails only if the connection is gone, which send finds.
			_ = conn.CloseWrite()
			return err
		}
		// The wrapper keeps the connection from making a buffer for each message.
		if _, err := io.CopyBuffer(struct{ io.Writer }{conn}, message, buffer); err != nil {
			return err
		}
	}
}
