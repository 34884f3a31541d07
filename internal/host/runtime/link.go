package runtime

import (
	"context"
	"net"
)

// Link is the host's end of a machine's only network connection.
type Link interface {
	// Dial connects to a TCP port of the machine.
	Dial(ctx context.Context, port int) (Conn, error)
	// InGateway runs work in the network namespace of the machine's gateway. Sockets created by work stay there.
	InGateway(work func() error) error
	// Cut closes the open connections, and allows new ones.
	Cut()
	// SetShut(true) closes the open connections and rejects new ones until SetShut(false).
	SetShut(shut bool)
}

// Conn is a TCP connection to a machine.
type Conn interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}
