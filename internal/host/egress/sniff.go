package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"cubby/internal/util/hostname"
)

const (
	maxSniffBytes = 64 << 10
	tlsHandshake  = 0x16
)

var requestStart = regexp.MustCompile(`^(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|TRACE|CONNECT|` +
	`PROPFIND|PROPPATCH|MKCOL|COPY|MOVE|LOCK|UNLOCK|REPORT|QUERY) `)

// peekedConn is a connection whose first bytes have been read, and are replayed.
type peekedConn struct {
	*net.TCPConn
	peeked []byte
}

func (c *peekedConn) Read(p []byte) (int, error) {
	if len(c.peeked) == 0 {
		return c.TCPConn.Read(p)
	}
	n := copy(p, c.peeked)
	c.peeked = c.peeked[n:]
	return n, nil
}

// sniff reads the protocol and the host name from the client's first bytes.
func (c *peekedConn) sniff(timeout time.Duration) (protocol, name string) {
	var peeked bytes.Buffer
	_ = c.SetReadDeadline(time.Now().Add(timeout)) // If the connection is closed, the read fails too.
	protocol, name = sniffProtocol(io.TeeReader(c.TCPConn, &peeked))
	_ = c.SetReadDeadline(time.Time{})
	c.peeked = peeked.Bytes()
	return protocol, name
}

// sniffProtocol returns the name in a TLS ClientHello (SNI) or an HTTP request, and protoTCP for anything else.
func sniffProtocol(from io.Reader) (protocol, name string) {
	reader := bufio.NewReader(io.LimitReader(from, maxSniffBytes))
	if _, err := reader.Peek(1); err != nil {
		return protoTCP, ""
	}
	switch first, _ := reader.Peek(reader.Buffered()); {
	case first[0] == tlsHandshake:
		protocol = protoTLS
		// The handshake is aborted as soon as the ClientHello is read.
		readHello := func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errors.ErrUnsupported
		}
		_ = tls.Server(readOnlyConn{Reader: reader}, &tls.Config{GetConfigForClient: readHello}).Handshake()
	case requestStart.Match(first):
		protocol = protoHTTP
		if request, err := http.ReadRequest(reader); err == nil {
			name = hostOf(request)
		}
	}
	if name, valid := hostname.Clean(name); valid {
		return protocol, name
	}
	return protoTCP, ""
}

func hostOf(request *http.Request) string { return (&url.URL{Host: request.Host}).Hostname() }

// readOnlyConn is a connection whose writes fail.
type readOnlyConn struct {
	net.Conn
	Reader io.Reader
}

func (m readOnlyConn) Read(p []byte) (int, error) { return m.Reader.Read(p) }
func (readOnlyConn) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }
