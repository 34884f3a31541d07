package jupyter

import (
	"context"
	"crypto/rand"
	"net"
	"strconv"
)

// kernelIP is a loopback address that the host's tunnel does not dial, so no preview URL reaches a Jupyter kernel.
const kernelIP = "127.77.0.1"

// Connection is the connection file that tells a Jupyter kernel where to listen.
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

// OverUnixSockets puts the sockets at paths that begin with prefix. This is the faster transport, but not every
// Jupyter kernel supports it.
func OverUnixSockets(prefix string) Connection {
	return Connection{
		Transport: "ipc", IP: prefix, Key: rand.Text(), SignatureScheme: "hmac-sha256",
		Shell: 1, IOPub: 2, Control: 3, Stdin: 4, Heartbeat: 5,
	}
}

// OverTCP returns a connection with free TCP ports.
func OverTCP(ctx context.Context) (Connection, error) {
	c := OverUnixSockets("")
	c.Transport, c.IP = "tcp", kernelIP
	for _, port := range []*int{&c.Shell, &c.IOPub, &c.Control, &c.Stdin, &c.Heartbeat} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", net.JoinHostPort(kernelIP, "0"))
		if err != nil {
			return Connection{}, err
		}
		// Each port stays bound until all are chosen, so that they differ.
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
