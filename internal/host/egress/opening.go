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
	maxOpeningBytes = 64 << 10
	tlsHandshake    = 0x16
)

var requestStart = regexp.MustCompile(`^(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|TRACE|CONNECT|PROPFIND|PROPPATCH|MKCOL|COPY|MOVE|LOCK|UNLOCK|REPORT|QUERY) `)

// overheard is a connection whose first bytes have been read, and are read again.
type overheard struct {
	*net.TCPConn
	heard []byte
}

func (o *overheard) Read(p []byte) (int, error) {
	if len(o.heard) == 0 {
		return o.TCPConn.Read(p)
	}
	n := copy(p, o.heard)
	o.heard = o.heard[n:]
	return n, nil
}

// listen finds the name that a client states as it opens, if it does.
func (o *overheard) listen(timeout time.Duration) (protocol, name string) {
	var heard bytes.Buffer
	_ = o.SetReadDeadline(time.Now().Add(timeout)) // If it is closed, reading says so.
	protocol, name = readOpening(io.TeeReader(o.TCPConn, &heard))
	_ = o.SetReadDeadline(time.Time{})
	o.heard = heard.Bytes()
	return protocol, name
}

// readOpening gives overTCP for all that is not TLS or HTTP.
func readOpening(from io.Reader) (protocol, name string) {
	opening := bufio.NewReader(io.LimitReader(from, maxOpeningBytes))
	if _, err := opening.Peek(1); err != nil {
		return overTCP, ""
	}
	switch first, _ := opening.Peek(opening.Buffered()); {
	case first[0] == tlsHandshake:
		protocol = overTLS
		// The handshake is given up as soon as the hello is read.
		_ = tls.Server(mute{Reader: opening}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errors.ErrUnsupported
		}}).Handshake()
	case requestStart.Match(first):
		protocol = overHTTP
		if request, err := http.ReadRequest(opening); err == nil {
			name = hostOf(request)
		}
	}
	if name, valid := hostname.Clean(name); valid {
		return protocol, name
	}
	return overTCP, ""
}

func hostOf(request *http.Request) string { return (&url.URL{Host: request.Host}).Hostname() }

// mute is a connection that only reads.
type mute struct {
	net.Conn
	Reader io.Reader
}

func (m mute) Read(p []byte) (int, error) { return m.Reader.Read(p) }
func (mute) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }
