package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"cubby/internal/util/apierr"
	"cubby/internal/util/hostname"
)

const (
	dialTimeout = 30 * time.Second
	// fallbackTimeout is for an address that is not a name's last.
	fallbackTimeout = 5 * time.Second
)

// Options are the operator's settings for outbound connections.
type Options struct {
	// Opened are ranges that tenants may reach although they are private.
	Opened []string
	// DNS are resolvers, as addresses with optional ports. None means the host's.
	DNS []string
	// CAFiles hold PEM certificates that the server and its sandboxes trust.
	CAFiles []string
}

// Dialer makes every connection whose destination a tenant can choose.
// It obeys the server's HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
type Dialer struct {
	filter   addressFilter
	resolver *resolver
	proxyFor func(*url.URL) (*url.URL, error)
	roots    *x509.CertPool
	// certificates are those of Options.CAFiles.
	certificates []byte
}

// NewDialer reads the options' files.
func NewDialer(options Options) (*Dialer, error) {
	d := &Dialer{proxyFor: httpproxy.FromEnvironment().ProxyFunc()}
	for _, text := range options.Opened {
		prefix, err := ParseRange(text)
		if err != nil {
			return nil, fmt.Errorf("allow-egress: %w", err)
		}
		d.filter.opened = append(d.filter.opened, prefix)
	}
	var err error
	if d.resolver, err = newResolver(options.DNS); err != nil {
		return nil, fmt.Errorf("dns: %w", err)
	}
	if d.roots, err = x509.SystemCertPool(); err != nil {
		return nil, err
	}
	for _, file := range options.CAFiles {
		content, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("ca-cert: %w", err)
		}
		found := certificatesIn(content)
		if !d.roots.AppendCertsFromPEM(found) {
			return nil, fmt.Errorf("ca-cert: %s holds no PEM certificate", file)
		}
		d.certificates = append(d.certificates, found...)
	}
	return d, nil
}

// destination is where an admitted connection goes.
type destination struct {
	// host is a name or an address; it is what a proxy is asked for.
	host string
	port uint16
	// addresses have passed the address filter. There are none if only a proxy can resolve the name.
	addresses []netip.Addr
}

func (d destination) String() string { return net.JoinHostPort(d.host, strconv.Itoa(int(d.port))) }

// upstream returns the server's own proxy for a host and port, if it has one.
func (d *Dialer) upstream(scheme, hostPort string) *url.URL {
	// The only error is for a CGI program.
	proxy, _ := d.proxyFor(&url.URL{Scheme: scheme, Host: hostPort})
	return proxy
}

// DialContext connects to a TCP port. It returns an apierr.Forbidden error if the address filter denies the host.
func (d *Dialer) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := d.admit(ctx, "https", address)
	if err != nil {
		return nil, err
	}
	return d.dial(ctx, to)
}

// Check returns the error that DialContext would return before connecting, if any.
func (d *Dialer) Check(ctx context.Context, address string) error {
	_, err := d.admit(ctx, "https", address)
	return err
}

// Transport makes HTTP requests through the dialer.
func (d *Dialer) Transport() *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: d.roots}
	plain := d.upstream("http", "name.invalid")
	transport.Proxy = func(request *http.Request) (*url.URL, error) {
		address := withPort(request.URL)
		proxy := d.upstream("http", address)
		if request.URL.Scheme != "http" {
			proxy = nil // The dialer makes the tunnel.
		}
		if plain == nil || proxy == nil && address != withPort(plain) {
			return nil, nil
		}
		_, err := d.admit(request.Context(), "http", address)
		return proxy, err
	}
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if plain != nil && address == withPort(plain) {
			// The request's own host has passed the address filter above.
			return d.resolver.dial(ctx, address)
		}
		return d.DialContext(ctx, network, address)
	}
	return transport
}

func (d *Dialer) admit(ctx context.Context, scheme, address string) (destination, error) {
	host, digits, err := net.SplitHostPort(address)
	if err != nil {
		return destination{}, err
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return destination{}, err
	}
	to := destination{host: host, port: uint16(port)}
	found, err := d.resolver.lookUp(ctx, "ip", host)
	if err != nil {
		if _, isName := hostname.Clean(host); isName && d.upstream(scheme, address) != nil {
			return to, nil
		}
		return to, err
	}
	var v verdict
	if to.addresses, v = allowedAddresses(found, d.filter.evaluate); !v.allowed {
		return to, apierr.New(apierr.Forbidden, "the server does not connect to %.260s: %s", host, v.reason)
	}
	return to, nil
}

func (d *Dialer) dial(ctx context.Context, to destination) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if proxy := d.upstream("https", to.String()); proxy != nil {
		return d.tunnel(ctx, proxy, to)
	}
	err = fmt.Errorf("%s has no address", to.host)
	for i, address := range to.addresses {
		dialer := net.Dialer{Timeout: fallbackTimeout}
		if i == len(to.addresses)-1 {
			dialer.Timeout = dialTimeout
		}
		if conn, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(address, to.port).String()); err == nil {
			break
		}
	}
	return conn, err
}

func withPort(address *url.URL) string {
	port := address.Port()
	switch {
	case port != "":
	case address.Scheme == "https":
		port = "443"
	case strings.HasPrefix(address.Scheme, "socks"):
		port = "1080"
	default:
		port = "80"
	}
	return net.JoinHostPort(address.Hostname(), port)
}
