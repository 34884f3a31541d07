package egress

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"cubby/internal/model"
)

// Protocols, as decisions name them.
const (
	overDNS  = "dns"
	overTCP  = "tcp"
	overUDP  = "udp"
	overHTTP = "http"
	overTLS  = "tls"
)

const httpPort, httpsPort = 80, 443

// attempt is what a sandbox asks for.
type attempt struct {
	protocol string
	to       netip.AddrPort
	// name is what its TLS or HTTP says, or else one that it looked up to get the address.
	name string
}

// admission is an attempt that was allowed, and how it is carried.
type admission struct {
	attempt
	destination
	proxy model.Proxy
}

// admit never trusts a name that a sandbox states: it either ignores the name
// and dials the address, or ignores the address and dials what the name leads to.
func (g *SandboxProxy) admit(ctx context.Context, t *tenancy, tried attempt) (*admission, verdict) {
	address := tried.to.Addr()
	a := &admission{attempt: tried, proxy: t.Proxy, destination: destination{address.String(), tried.to.Port(), []netip.Addr{address}}}
	if tried.protocol == overUDP && t.Proxy.Address != "" {
		return nil, deny("egressProxy carries only TCP")
	}
	byAddress := g.judge(t, a.destination, false)(address)
	if tried.name == "" || byAddress.allowed && !g.dialsByName(t, tried) {
		return a, byAddress
	}
	byName, listed := t.judgeName(tried.name)
	if !byName.allowed && !byAddress.allowed {
		return nil, byName
	}
	a.host = tried.name
	if !listed && !byAddress.allowed && !standIns.Contains(address) && !t.sources.has(a.destination) {
		// Stating a name must not turn a denied address into another.
		return nil, byAddress
	}
	if listed && t.Proxy.Address != "" {
		a.addresses = nil
		return a, byName
	}
	if standIns.Contains(address) || !slices.Contains(g.names.of(address), tried.name) {
		if !byName.allowed {
			return nil, byName // Looking it up would carry it out.
		}
		var err error
		if a.addresses, err = g.Dialer.resolver.lookUp(ctx, "ip4", tried.name); err != nil {
			if g.onlyProxyResolves(t, tried.name) {
				return a, byName
			}
			return nil, deny("the name cannot be resolved")
		}
	}
	var v verdict
	if a.addresses, v = sift(a.addresses, g.judge(t, a.destination, listed)); v.allowed && listed {
		v = byName
	}
	return a, v
}

// judge gives the test for a destination's addresses: the policy, unless it lists the name, and then the guard.
func (g *SandboxProxy) judge(t *tenancy, to destination, listed bool) func(netip.Addr) verdict {
	return func(address netip.Addr) verdict {
		byPolicy := t.judgeAddress(address)
		if !listed && !byPolicy.allowed {
			return byPolicy
		}
		if t.sources.has(to) {
			return allow("it is one of the host's package sources")
		}
		if guarded := g.Dialer.guard.judge(address); !guarded.allowed || listed {
			return guarded
		}
		return byPolicy
	}
}

// dialsByName says whether the name matters although the address is allowed.
func (g *SandboxProxy) dialsByName(t *tenancy, tried attempt) bool {
	switch {
	case g.intercepts(t, tried):
		return true
	case tried.protocol == overUDP || t.Proxy.Address != "":
		return false
	case g.hasUpstream(tried.name):
		return tried.protocol != overTCP
	}
	// NO_PROXY has the name, and would not know the address.
	return g.hasUpstream(tried.to.Addr().String())
}

func (g *SandboxProxy) intercepts(t *tenancy, tried attempt) bool {
	return tried.protocol == overTLS && (t.intercepts(tried.name) || t.sources.hasLogin(tried.to.Port(), tried.name))
}

func (g *SandboxProxy) hasUpstream(host string) bool {
	return g.Dialer.upstream("https", host) != nil || g.Dialer.upstream("http", host) != nil
}

// onlyProxyResolves says whether a name that the server cannot resolve may still be reached.
func (g *SandboxProxy) onlyProxyResolves(t *tenancy, name string) bool {
	return t.Proxy.Address != "" || g.hasUpstream(name)
}

// rejudge says whether an open flow may go on under another policy.
func (a *admission) rejudge(t *tenancy) verdict {
	if a.proxy != t.Proxy {
		return deny("egressProxy has changed")
	}
	// Only a name that was dialled can vouch for the flow.
	if a.host == a.name {
		if v, listed := t.judgeName(a.name); listed || len(a.addresses) == 0 {
			return v
		}
	}
	for _, address := range a.addresses {
		if v := t.judgeAddress(address); !v.allowed {
			return v
		}
	}
	return allow("nothing denies it")
}

func (g *SandboxProxy) dial(ctx context.Context, a *admission) (net.Conn, error) {
	if a.proxy.Address != "" {
		return g.dialSOCKS(ctx, a.proxy, a.destination)
	}
	return g.Dialer.dial(ctx, a.destination)
}
