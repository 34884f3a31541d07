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

// standIns are given to a sandbox for names that only a proxy can resolve.
var standIns = netip.MustParsePrefix("198.18.0.0/15")

func standInFor(name string) netip.Addr {
	sum := sha256.Sum256([]byte(name))
	return netip.AddrFrom4([4]byte{198, 18 + sum[0]&1, sum[1], 1 + sum[2]%254})
}

// nameBook remembers which names a sandbox was given each address for.
type nameBook struct {
	mu    sync.Mutex
	names *simplelru.LRU[netip.Addr, []string]
}

func (b *nameBook) add(name string, addresses []netip.Addr) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.names == nil {
		b.names, _ = simplelru.NewLRU[netip.Addr, []string](rememberedAddresses, nil) // It fails only for no size.
	}
	for _, address := range addresses {
		earlier, _ := b.names.Get(address)
		names := append([]string{name}, slices.DeleteFunc(slices.Clone(earlier), func(other string) bool { return other == name })...)
		b.names.Add(address, names[:min(len(names), namesPerAddress)])
	}
}

// of lists an address's names, latest first.
func (b *nameBook) of(address netip.Addr) (names []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.names != nil {
		names, _ = b.names.Get(address)
	}
	return names
}

// impliedName names a flow that states no name, by what the sandbox looked up.
// The web's ports get none: there one address may serve many sites, so it proves nothing.
func (g *SandboxProxy) impliedName(t *tenancy, to netip.AddrPort) string {
	names := g.names.of(to.Addr())
	if len(names) == 0 || to.Port() == httpPort || to.Port() == httpsPort {
		return ""
	}
	listed := slices.IndexFunc(names, func(name string) bool {
		_, listed := t.judgeName(name)
		return listed
	})
	return names[max(listed, 0)]
}
