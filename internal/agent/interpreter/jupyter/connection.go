package jupyter

import (
	"context"
	"crypto/rand"
	"net"
	"strconv"
)

// kernelIP is on the loopback, but is not the address that the host's tunnel
// leads to, so no preview URL reaches a kernel.
const kernelIP = "127.77.0.1"

// Connection is a kernel's connection file, which tells it where to listen.
type Connection struct {
	Transport       string `json:"transport"`
	IP              string `json:"ip"`
	Key             string `json:"key"`
	SignatureScheme string `json:"signature_scheme"`

	Shell     int `json:"shell_port"`
	IOPub     int `json:"iopub_port"`
	Control   int `json:"control_port"`
	Stdin     int `json:"stdin_port"`
	Heartbeat int `json:"hb_port"`
}

// OverUnixSockets puts the sockets at paths that begin with prefix. It is the
// faster transport, but not every kernel has it.
func OverUnixSockets(prefix string) Connection {
	return Connection{Transport: "ipc", IP: prefix, Key: rand.Text(), SignatureScheme: "hmac-sha256", Shell: 1, IOPub: 2, Control: 3, Stdin: 4, Heartbeat: 5}
}

// OverTCP picks ports that are free.
func OverTCP(ctx context.Context) (Connection, error) {
	c := OverUnixSockets("")
	c.Transport, c.IP = "tcp", kernelIP
	for _, port := range []*int{&c.Shell, &c.IOPub, &c.Control, &c.Stdin, &c.Heartbeat} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", net.JoinHostPort(kernelIP, "0"))
		if err != nil {
			return Connection{}, err
		}
		// Each stays taken until all are chosen.
		defer listener.Close()
		*port = listener.Addr().(*net.TCPAddr).Port
	}
	return c, nil
}

func (c Connection) address(port int) (network, address string) {
	if c.Transport == "ipc" {
		return "unix", c.IP + "-" + strconv.Itoa(port)
	}
	return "tcp4", net.JoinHostPort(c.IP, strconv.Itoa(port))
}
