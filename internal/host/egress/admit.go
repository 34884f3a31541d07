package egress

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"cubby/internal/model"
	"cubby/internal/util/hostname"
)

// Protocols, as decisions name them.
const (
	protoDNS  = "dns"
	protoTCP  = "tcp"
	protoUDP  = "udp"
	protoHTTP = "http"
	protoTLS  = "tls"
)

const httpPort, httpsPort = 80, 443

// attempt is a connection or a DNS lookup that a sandbox tries.
type attempt struct {
	protocol string
	to       netip.AddrPort
	// name is the host in the TLS SNI or the HTTP request, or else a name that the sandbox resolved to the address.
	name string
}

// admission is an attempt that was allowed, with where and through which proxy to dial.
type admission struct {
	attempt
	destination
	proxy model.Proxy
}

// admit never trusts a name that a sandbox states: it either ignores the name and
// dials the address, or ignores the address and dials what the name resolves to.
func (p *SandboxProxy) admit(ctx context.Context, b *policyBinding, tried attempt) (*admission, verdict) {
	address := tried.to.Addr()
	a := &admission{
		attempt: tried, proxy: b.Proxy, destination: destination{address.String(), tried.to.Port(), []netip.Addr{address}},
	}
	if tried.protocol == protoUDP && b.Proxy.Address != "" {
		return nil, deny("egressProxy carries only TCP")
	}
	byAddress := p.evaluator(b, a.destination, false)(address)
	if tried.name == "" || byAddress.allowed && !p.dialsByName(b, tried) {
		return a, byAddress
	}
	byName, listed := b.evaluateName(tried.name)
	if !byName.allowed && !byAddress.allowed {
		return nil, byName
	}
	a.host = tried.name
	if !listed && !byAddress.allowed && !fakeIPs.Contains(address) && !b.sources.has(a.destination) {
		// Stating a name must not turn a denied address into another.
		return nil, byAddress
	}
	if listed && b.Proxy.Address != "" {
		a.addresses = nil
		return a, byName
	}
	if fakeIPs.Contains(address) || !slices.Contains(p.names.namesFor(address), tried.name) {
		if !byName.allowed {
			return nil, byName // A DNS query for a denied name could leak data.
		}
		var err error
		if a.addresses, err = p.Dialer.resolver.lookUp(ctx, "ip4", tried.name); err != nil {
			if p.onlyProxyResolves(b, tried.name) {
				return a, byName
			}
			return nil, deny("the name cannot be resolved")
		}
	}
	var v verdict
	if a.addresses, v = allowedAddresses(a.addresses, p.evaluator(b, a.destination, listed)); v.allowed && listed {
		v = byName
	}
	return a, v
}

// evaluator returns the check for a destination's addresses: the policy,
// unless it lists the name, and then the address filter.
func (p *SandboxProxy) evaluator(b *policyBinding, to destination, listed bool) func(netip.Addr) verdict {
	return func(address netip.Addr) verdict {
		byPolicy := b.evaluateAddress(address)
		if !listed && !byPolicy.allowed {
			return byPolicy
		}
		if b.sources.has(to) {
			return allow("it is one of the host's package sources")
		}
		if filtered := p.Dialer.filter.evaluate(address); !filtered.allowed || listed {
			return filtered
		}
		return byPolicy
	}
}

// dialsByName reports whether the name matters although the address is allowed.
func (p *SandboxProxy) dialsByName(b *policyBinding, tried attempt) bool {
	switch {
	case tried.protocol == protoTLS && b.intercepts(tried.name, tried.to.Port()):
		return true
	case tried.protocol == protoUDP || b.Proxy.Address != "":
		return false
	case p.hasUpstream(tried.name):
		return tried.protocol != protoTCP
	}
	// NO_PROXY has the name, and would not know the address.
	return p.hasUpstream(tried.to.Addr().String())
}

// intercepts reports whether the gateway has headers to inject at a host: those of a rule, or a package source's login.
func (b *policyBinding) intercepts(name string, port uint16) bool {
	_, _, hasRule := hostname.Lookup(b.Rules, name)
	return hasRule || len(b.sources.logins) > 0 && b.sources.logins[destination{host: name, port: port}.String()] != ""
}

func (p *SandboxProxy) hasUpstream(host string) bool {
	return p.Dialer.upstream("https", host) != nil || p.Dialer.upstream("http", host) != nil
}

// onlyProxyResolves reports whether a name that the server cannot resolve may still be reached.
func (p *SandboxProxy) onlyProxyResolves(b *policyBinding, name string) bool {
	return b.Proxy.Address != "" || p.hasUpstream(name)
}

// reevaluate decides whether an open flow may continue under another policy.
func (a *admission) reevaluate(t *policyBinding) verdict {
	if a.proxy != t.Proxy {
		return deny("egressProxy has changed")
	}
	// The name counts only if it is what was dialled.
	if a.host == a.name {
		if v, listed := t.evaluateName(a.name); listed || len(a.addresses) == 0 {
			return v
		}
	}
	for _, address := range a.addresses {
		if v := t.evaluateAddress(address); !v.allowed {
			return v
		}
	}
	return allow("nothing denies it")
}

func (p *SandboxProxy) dial(ctx context.Context, a *admission) (net.Conn, error) {
	if a.proxy.Address != "" {
		return p.dialSOCKS(ctx, a.proxy, a.destination)
	}
	return p.Dialer.dial(ctx, a.destination)
}
