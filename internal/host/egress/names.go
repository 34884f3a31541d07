package egress

import (
	"crypto/sha256"
	"net/netip"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	rememberedAddresses = 1024
	namesPerAddress     = 8
)

// fakeIPs is the range of DNS answers for names that only a proxy can resolve.
var fakeIPs = netip.MustParsePrefix("198.18.0.0/15")

func fakeIPFor(name string) netip.Addr {
	sum := sha256.Sum256([]byte(name))
	return netip.AddrFrom4([4]byte{198, 18 + sum[0]&1, sum[1], 1 + sum[2]%254})
}

// nameCache remembers which names a sandbox resolved to each address.
type nameCache struct {
	mu    sync.Mutex
	names *simplelru.LRU[netip.Addr, []string]
}

func (c *nameCache) add(name string, addresses []netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.names == nil {
		c.names, _ = simplelru.NewLRU[netip.Addr, []string](rememberedAddresses, nil) // It fails only for no size.
	}
	for _, address := range addresses {
		earlier, _ := c.names.Get(address)
		others := slices.DeleteFunc(slices.Clone(earlier), func(other string) bool { return other == name })
		names := append([]string{name}, others...)
		c.names.Add(address, names[:min(len(names), namesPerAddress)])
	}
}

// namesFor returns an address's names, latest first.
func (c *nameCache) namesFor(address netip.Addr) (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.names != nil {
		names, _ = c.names.Get(address)
	}
	return names
}

// impliedName returns a name that the sandbox looked up, for a flow that states none. Ports
// 80 and 443 get no name: there one address may serve many sites, so a lookup proves nothing.
func (p *SandboxProxy) impliedName(b *policyBinding, to netip.AddrPort) string {
	names := p.names.namesFor(to.Addr())
	if len(names) == 0 || to.Port() == httpPort || to.Port() == httpsPort {
		return ""
	}
	listed := slices.IndexFunc(names, func(name string) bool {
		_, listed := b.evaluateName(name)
		return listed
	})
	return names[max(listed, 0)]
}
