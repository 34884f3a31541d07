package egress

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

var (
	closedRanges = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),
		netip.MustParsePrefix("10.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"),
		netip.MustParsePrefix("127.0.0.0/8"),
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's host agent
		netip.MustParsePrefix("169.254.0.0/16"),
		netip.MustParsePrefix("172.16.0.0/12"),
		netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("192.168.0.0/16"),
		fakeIPs,
		netip.MustParsePrefix("224.0.0.0/3"),
		// Teredo and 6to4 wrap IPv4 addresses, which may be private.
		netip.MustParsePrefix("2001::/32"),
		netip.MustParsePrefix("2002::/16"),
	}
	publicIPv6 = netip.MustParsePrefix("2000::/3")
)

// hostAddressesTTL is how long the host's own addresses are cached.
const hostAddressesTTL = time.Second

// addressFilter keeps tenants from the host and from private networks (SSRF), whatever their own policy says.
type addressFilter struct {
	opened []netip.Prefix

	mu     sync.Mutex
	own    []net.Addr
	readAt time.Time
}

func (f *addressFilter) evaluate(address netip.Addr) verdict {
	address = address.Unmap().WithZone("")
	holds := func(prefix netip.Prefix) bool { return prefix.Contains(address) }
	switch {
	case slices.ContainsFunc(f.opened, holds):
		return allow("the server has opened its range")
	case slices.ContainsFunc(closedRanges, holds) || address.Is6() && !holds(publicIPv6):
		return deny("it is a private address (see cubby serve --allow-egress)")
	case f.isHost(address):
		return deny("it is the server's own host (see cubby serve --allow-egress)")
	}
	return allow("it is a public address")
}

// isHost returns true when it cannot tell.
func (f *addressFilter) isHost(address netip.Addr) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) > hostAddressesTTL {
		own, err := net.InterfaceAddrs()
		if err != nil {
			return true
		}
		f.own, f.readAt = own, time.Now()
	}
	return slices.ContainsFunc(f.own, func(own net.Addr) bool {
		network, ok := own.(*net.IPNet)
		return ok && network.IP.Equal(address.AsSlice())
	})
}

// allowedAddresses returns the addresses that evaluate allows. If there are none, last says why.
func allowedAddresses(addresses []netip.Addr, evaluate func(netip.Addr) verdict) (kept []netip.Addr, last verdict) {
	for _, address := range addresses {
		if v := evaluate(address); v.allowed {
			kept, last = append(kept, address), v
		} else if kept == nil {
			last = v
		}
	}
	return kept, last
}
