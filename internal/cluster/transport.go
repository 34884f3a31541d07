package cluster

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"math/big"
	"net"
	"net/http"
	"time"
)

const (
	serverName  = "cubby-node"
	dialTimeout = 3 * time.Second
	// idleTimeout is below the server's, so that the client is always the side that closes an idle connection.
	idleTimeout = 90 * time.Second
)

// transport is mutual TLS with a key pair derived from the server key, so no certificates need to be distributed.
type transport struct {
	tls  *tls.Config
	http *http.Transport
}

func newTransport(serverKey string) (transport, error) {
	seed, err := hkdf.Key(sha256.New, []byte(serverKey), nil, "cluster link", ed25519.SeedSize)
	if err != nil {
		return transport{}, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		DNSNames:     []string{serverName},
		NotBefore:    time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:     time.Date(2220, 1, 1, 0, 0, 0, 0, time.UTC),
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return transport{}, err
	}
	// Peers are verified by key, since another version of Go may encode the certificate differently.
	config := &tls.Config{
		MinVersion:         tls.VersionTLS13,
		Certificates:       []tls.Certificate{{Certificate: [][]byte{signed}, PrivateKey: key}},
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection does it.
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !key.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("the other end does not have this cluster's server key")
			}
			return nil
		},
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: config}
	// HTTP/1.1 carries WebSockets, and lets no stalled stream hold up another.
	return transport{config, &http.Transport{
		DialTLSContext:     dialer.DialContext,
		DisableCompression: true, MaxIdleConns: 1024, MaxIdleConnsPerHost: 64, IdleConnTimeout: idleTimeout,
		WriteBufferSize: 33 << 10,
	}}, nil
}

// Listen wraps a socket so that it accepts only other nodes.
func (n *Node) Listen(socket net.Listener) net.Listener {
	return tls.NewListener(socket, n.transport.tls)
}

// RoundTrip sends a request to the node that To has put in its context, whatever host its URL names. The request is
// cancelled if either node loses its lease.
func (n *Node) RoundTrip(request *http.Request) (*http.Response, error) {
	node := target(request.Context())
	to, err := n.findPeer(request.Context(), node)
	if leaseErr := n.CheckLease(); leaseErr != nil {
		return nil, leaseErr
	}
	if err != nil {
		return nil, err
	}
	ctx, stopForOwn := n.WithLease(request.Context())
	ctx, stopForOther := endWith(ctx, to.present)
	stop := func() { stopForOther(); stopForOwn() }

	request = request.WithContext(ctx)
	request.URL = new(*request.URL)
	request.URL.Scheme, request.URL.Host = "https", to.Address
	response, err := n.transport.http.RoundTrip(request)
	if err != nil {
		defer stop()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		slog.Debug("a node does not answer", "node", node, "error", err)
		return nil, errUnreachable(node)
	}
	body := responseBody{response.Body, stop}
	if writer, upgraded := response.Body.(upgradedWriter); upgraded {
		context.AfterFunc(ctx, func() { body.ReadCloser.Close() })
		response.Body = upgradedBody{body, writer}
	} else {
		response.Body = body
	}
	return response, nil
}

type responseBody struct {
	io.ReadCloser
	stop func()
}

func (a responseBody) Close() error {
	defer a.stop()
	return a.ReadCloser.Close()
}

// upgradedWriter is the rest of the body of a 101. A proxy needs all of it, to pass on a close of one direction.
type upgradedWriter interface {
	io.Writer
	CloseWrite() error
}

type upgradedBody struct {
	responseBody
	upgradedWriter
}
