package server

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"cubby/internal/server/ingress/secure"
)

// Public is how other machines reach the server.
type Public struct {
	// Domain may end in the port that clients use.
	Domain          string
	TLSCert, TLSKey string
}

func (p *Public) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&p.Domain, "domain", p.Domain,
		"serve the API as api.DOMAIN and sandboxes as PORT-ID.DOMAIN; add :PORT if clients use another port")
	flags.StringVar(&p.TLSCert, "tls-cert", p.TLSCert,
		"a PEM file with the certificate for *.DOMAIN and its chain; read again when it changes")
	flags.StringVar(&p.TLSKey, "tls-key", p.TLSKey, "a PEM file with the certificate's key")
}

var domainForm = regexp.MustCompile(`^((?:[a-z0-9](?:[a-z0-9-]*[a-z0-9])?\.)*[a-z](?:[a-z0-9-]*[a-z0-9])?)\.?(?::(\d+))?$`)

// splitDomain returns the port zero if Domain has none.
func (p *Public) splitDomain() (name string, port int, err error) {
	if p.Domain == "" {
		return "", 0, nil
	}
	match := domainForm.FindStringSubmatch(strings.ToLower(strings.TrimSpace(p.Domain)))
	if match != nil && match[2] != "" {
		if port, err = strconv.Atoi(match[2]); err != nil || port < 1 || port > math.MaxUint16 {
			match = nil
		}
	}
	if match == nil {
		return "", 0, fmt.Errorf("domain is %q: write a bare name like cubby.example.com or cubby.example.com:8443, "+
			"with no https:// or *", p.Domain)
	}
	return match[1], port, nil
}

// open adds TLS to the listener if there is a certificate. If there is a domain, it also returns the URL to whose host
// clients prefix "api." or "<port>-<id>.".
func (p *Public) open(listener net.Listener) (net.Listener, url.URL, error) {
	name, port, err := p.splitDomain()
	if err != nil {
		return nil, url.URL{}, err
	}
	if (p.TLSCert == "") != (p.TLSKey == "") {
		return nil, url.URL{}, errors.New("tls-cert and tls-key go together; they may name one file that holds both")
	}
	public := publicURL(name, port, listener.Addr().(*net.TCPAddr).Port, p.TLSCert != "")
	if p.TLSCert == "" {
		return listener, public, nil
	}
	certificate, err := secure.Load(p.TLSCert, p.TLSKey, name)
	if err != nil {
		return nil, url.URL{}, err
	}
	return secure.Listen(listener, certificate), public, nil
}

func publicURL(name string, namedPort, ownPort int, ownTLS bool) url.URL {
	if name == "" {
		return url.URL{}
	}
	const httpPort, httpsPort = 80, 443
	scheme, usualPort, port := "https", httpsPort, cmp.Or(namedPort, ownPort)
	switch {
	case ownTLS:
	case cmp.Or(namedPort, httpPort) == ownPort:
		scheme, usualPort = "http", httpPort
	default:
		// Clients use another port, so a proxy is in front, and terminates TLS.
		port = cmp.Or(namedPort, httpsPort)
	}
	if port != usualPort {
		name = fmt.Sprint(name, ":", port)
	}
	return url.URL{Scheme: scheme, Host: name}
}
