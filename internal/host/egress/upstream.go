package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing/iotest"

	"golang.org/x/net/proxy"

	"cubby/internal/model"
)

const maxProxyResponseBytes = 16 << 10

// proxyError is a failure on the way to or through a proxy.
type proxyError struct{ error }

func (e proxyError) Unwrap() error { return e.error }

// Error leaves out the addresses, which are the host's own business and differ each time.
func (e proxyError) Error() string {
	err := e.error
	for {
		failure, ok := errors.AsType[*net.OpError](err)
		if !ok {
			return "the proxy failed: " + err.Error()
		}
		err = failure.Err
	}
}

// tunnel connects through the server's own proxy.
func (d *Dialer) tunnel(ctx context.Context, through *url.URL, to destination) (net.Conn, error) {
	conn, err := d.resolver.dial(ctx, withPort(through))
	if err != nil {
		return nil, proxyError{err}
	}
	password, _ := through.User.Password()
	if strings.HasPrefix(through.Scheme, "socks") {
		return handshakeSOCKS(ctx, conn, proxy.Auth{User: through.User.Username(), Password: password}, to)
	}
	if through.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{RootCAs: d.roots, ServerName: through.Hostname()})
	}
	request := &http.Request{
		Method: http.MethodConnect, URL: &url.URL{Opaque: to.String()}, Host: to.String(), Header: http.Header{},
	}
	if through.User != nil {
		request.Header.Set("Proxy-Authorization", basicAuth(through.User))
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := sendConnect(conn, request); err != nil {
		conn.Close()
		return nil, proxyError{err}
	}
	return conn, nil
}

func sendConnect(conn net.Conn, request *http.Request) error {
	if err := request.Write(conn); err != nil {
		return err
	}
	// Read byte by byte, since what follows the header belongs to the sandbox.
	header := bufio.NewReader(iotest.OneByteReader(io.LimitReader(conn, maxProxyResponseBytes)))
	response, err := http.ReadResponse(header, request) //nolint:bodyclose // The body is the tunnel.
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("it answered %d", response.StatusCode)
	}
	return err
}

func basicAuth(login *url.Userinfo) string {
	password, _ := login.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(login.Username()+":"+password))
}

// dialSOCKS connects through a sandbox's own egressProxy, whose address must pass the address filter.
func (g *Gateway) dialSOCKS(ctx context.Context, through model.Proxy, to destination) (_ net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	login := proxy.Auth{User: through.Username}
	if through.SealedPassword != "" {
		if login.Password, err = g.Secrets.Unseal(through.SealedPassword); err != nil {
			return nil, err
		}
	}
	conn, err := g.Dialer.DialContext(ctx, "tcp", through.Address)
	if err != nil {
		return nil, proxyError{err}
	}
	if through.TLS {
		host, _, _ := net.SplitHostPort(through.Address)
		config := &tls.Config{RootCAs: g.Dialer.roots, ServerName: cmp.Or(through.ServerName, host)}
		if through.CACert != "" {
			config.RootCAs = x509.NewCertPool()
			config.RootCAs.AppendCertsFromPEM([]byte(through.CACert))
		}
		conn = tls.Client(conn, config)
	}
	return handshakeSOCKS(ctx, conn, login, to)
}

// handshakeSOCKS returns conn itself, and not the library's wrapper, which cannot be half closed.
func handshakeSOCKS(ctx context.Context, conn net.Conn, login proxy.Auth, to destination) (net.Conn, error) {
	auth := &login
	if login.User == "" {
		auth = nil
	}
	client, err := proxy.SOCKS5("tcp", conn.RemoteAddr().String(), auth, dialled{conn})
	if err == nil {
		_, err = client.(proxy.ContextDialer).DialContext(ctx, "tcp", to.String())
	}
	if err != nil {
		conn.Close()
		return nil, proxyError{err}
	}
	return conn, nil
}

// dialled is a dialer whose connection is already made.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }
