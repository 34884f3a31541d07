package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/miekg/dns"
)

const dnsPort = 53

// resolver queries the server's own name servers.
type resolver struct {
	lookups *net.Resolver
	// servers are the operator's. None means the host's.
	servers []string
}

func newResolver(servers []string) (*resolver, error) {
	r := &resolver{lookups: &net.Resolver{PreferGo: true}}
	for _, text := range servers {
		server, err := netip.ParseAddrPort(text)
		if address, plainErr := netip.ParseAddr(text); plainErr == nil {
			server, err = netip.AddrPortFrom(address, dnsPort), nil
		}
		if err != nil {
			return nil, fmt.Errorf("%q is not an address, with or without a port", text)
		}
		r.servers = append(r.servers, server.String())
	}
	if len(r.servers) > 0 {
		var turn atomic.Uint32
		r.lookups.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, r.servers[turn.Add(1)%uint32(len(r.servers))])
		}
	}
	return r, nil
}

// lookUp returns the addresses of a name, or the address that host spells.
func (r *resolver) lookUp(ctx context.Context, family, host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address.Unmap()}, nil
	}
	// The final dot keeps the host's search domains from turning an allowed name into another.
	if strings.Contains(host, ".") {
		host = dns.Fqdn(host)
	}
	addresses, err := r.lookups.LookupNetIP(ctx, family, host)
	for i, address := range addresses {
		addresses[i] = address.Unmap()
	}
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		// Tenants read these errors, and need not learn of the host's resolver.
		return nil, &net.DNSError{Name: host, Err: "the name cannot be resolved", IsNotFound: failure.IsNotFound}
	}
	return addresses, err
}

// dial connects to an address that the operator chose, without the address filter.
func (r *resolver) dial(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Resolver: r.lookups, Timeout: dialTimeout}
	return dialer.DialContext(ctx, "tcp", address)
}

// query builds a new DNS message, so that nothing else of the sandbox's message leaves the host.
func (r *resolver) query(ctx context.Context, name string, kind uint16) (answer *dns.Msg, err error) {
	servers := r.servers
	if len(servers) == 0 {
		config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
		if err != nil {
			return nil, err
		}
		for _, server := range config.Servers {
			servers = append(servers, net.JoinHostPort(server, config.Port))
		}
	}
	question := new(dns.Msg).SetQuestion(dns.Fqdn(name), kind).SetEdns0(dns.DefaultMsgSize, false)
	err = errors.New("the host has no name server")
	for _, server := range servers {
		answer, _, err = new(dns.Client).ExchangeContext(ctx, question, server)
		if err == nil && answer.Truncated {
			answer, _, err = (&dns.Client{Net: "tcp"}).ExchangeContext(ctx, question, server)
		}
		if err == nil {
			break
		}
	}
	return answer, err
}
