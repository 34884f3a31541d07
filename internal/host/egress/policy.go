package egress

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"go4.org/netipx"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/hostname"
)

const (
	maxEntries = 1000
	// MaxProxyLoginBytes is what SOCKS5 allows a username or a password.
	MaxProxyLoginBytes = 255
)

var (
	everywhere = netip.MustParsePrefix("0.0.0.0/0")
	// defaultDNSServer is open on E2B when a policy allows names. Here the gateway answers in its place.
	defaultDNSServer = netip.MustParseAddrPort("8.8.8.8:53")
)

// policy is a sandbox's network settings, compiled for evaluation.
type policy struct {
	model.Network
	allowed, denied *netipx.IPSet
	names           map[hostname.Pattern]bool
	// listedOnly says that every address is denied, but for what is allowed.
	listedOnly bool
}

// verdict is a decision and its reason, in words for the sandbox's owner.
type verdict struct {
	allowed bool
	reason  string
}

func allow(format string, args ...any) verdict { return verdict{true, fmt.Sprintf(format, args...)} }
func deny(format string, args ...any) verdict  { return verdict{false, fmt.Sprintf(format, args...)} }

// Check returns an error for settings that cannot be enforced as they are written.
func Check(settings model.Egress) error {
	if _, err := compile(model.Network{Egress: settings}); err != nil {
		return apierr.New(apierr.Invalid, "network: %w", err)
	}
	return nil
}

func compile(network model.Network) (*policy, error) {
	if max(len(network.AllowOut), len(network.DenyOut), len(network.DNSServers)) > maxEntries {
		return nil, fmt.Errorf("allowOut, denyOut and dnsServers may each have %d entries at most", maxEntries)
	}
	p := &policy{Network: network, names: map[hostname.Pattern]bool{}}
	if err := p.compileDenied(); err != nil {
		return nil, err
	}
	if err := p.compileAllowed(); err != nil {
		return nil, err
	}
	if err := cmp.Or(checkRules(network.Rules), checkProxy(network.Proxy)); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *policy) compileDenied() (err error) {
	var denied netipx.IPSetBuilder
	if p.Offline {
		denied.AddPrefix(everywhere)
	}
	for _, entry := range p.DenyOut {
		prefix, err := ParseRange(entry)
		if err != nil {
			return fmt.Errorf("denyOut takes no names: %w", err)
		}
		denied.AddPrefix(prefix)
	}
	p.denied, err = denied.IPSet()
	p.listedOnly = p.denied.ContainsPrefix(everywhere)
	return err
}

func (p *policy) compileAllowed() (err error) {
	var allowed netipx.IPSetBuilder
	for _, entry := range p.AllowOut {
		if prefix, err := ParseRange(entry); err == nil {
			if !prefix.Addr().Is4() {
				return fmt.Errorf("allowOut has %s, but sandboxes have no IPv6", prefix)
			}
			allowed.AddPrefix(prefix)
			continue
		}
		pattern, err := hostname.Parse(entry)
		if err != nil {
			return fmt.Errorf("allowOut takes addresses, ranges and names: %w", err)
		}
		if !p.listedOnly {
			return fmt.Errorf("allowOut has the name %s, which means nothing unless all else is denied: "+
				"add 0.0.0.0/0 to denyOut", pattern)
		}
		p.names[pattern] = true
	}
	for _, entry := range p.DNSServers {
		server, err := netip.ParseAddr(strings.TrimSpace(entry))
		if err != nil || !server.Is4() {
			return fmt.Errorf("dnsServers has %.100q, which is not an IPv4 address", entry)
		}
		if len(p.names) > 0 {
			allowed.Add(server)
		}
	}
	p.allowed, err = allowed.IPSet()
	return err
}

// ParseRange reads a range of addresses, or one address.
func ParseRange(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Unmap().Prefix(address.Unmap().BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, fmt.Errorf("%.100q is not an address, or a range such as 10.1.0.0/16", text)
	}
	return prefix.Masked(), nil
}

func checkProxy(proxy model.Proxy) error {
	if proxy == (model.Proxy{}) {
		return nil
	}
	host, port, _ := net.SplitHostPort(proxy.Address)
	number, _ := strconv.ParseUint(port, 10, 32)
	_, isName := hostname.Clean(host)
	switch {
	case number < 1 || number > 65535 || !isName && net.ParseIP(host) == nil:
		return fmt.Errorf("egressProxy.address must be a SOCKS5 server's host:port, with no scheme or login")
	case len(proxy.Username) > MaxProxyLoginBytes:
		return fmt.Errorf("egressProxy.username is over SOCKS5's limit of %d bytes", MaxProxyLoginBytes)
	case proxy.Username == "" && proxy.SealedPassword != "":
		return fmt.Errorf("egressProxy.password needs a username")
	case !proxy.TLS && proxy.ServerName+proxy.CACert != "":
		return fmt.Errorf("egressProxy.tls has settings, but is not enabled")
	case proxy.CACert != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(proxy.CACert)):
		return fmt.Errorf("egressProxy.tls.caCert holds no PEM certificate")
	}
	return nil
}

// evaluateAddress applies the policy to an address. The server's address filter applies as well.
func (p *policy) evaluateAddress(address netip.Addr) verdict {
	switch {
	case p.allowed.Contains(address):
		return allow("the address is in allowOut or dnsServers")
	case p.denied.Contains(address):
		return p.denial()
	}
	return allow("nothing denies it")
}

// evaluateName decides whether a name may be looked up. Unless it is listed, its addresses must be evaluated too.
func (p *policy) evaluateName(name string) (v verdict, listed bool) {
	if pattern, _, listed := hostname.Lookup(p.names, name); listed {
		return allow("allowOut has %s", pattern), true
	}
	if p.listedOnly && !p.allowed.ContainsPrefix(everywhere) {
		return p.denial(), false
	}
	return allow("nothing denies it"), false
}

func (p *policy) denial() verdict {
	switch {
	case len(p.AllowOut) > 0 && p.listedOnly:
		return deny("it is not in allowOut, and all else is denied")
	case p.Offline:
		return deny("internet access is off")
	}
	return deny("the address is in denyOut")
}
