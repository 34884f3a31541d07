package egress

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"cubby/internal/model"
	"cubby/internal/util/hostname"
)

// zone is a name server on loopback. Nothing in these tests connects to the addresses that it returns.
type zone struct {
	mu    sync.Mutex
	asked []string
}

var zoneAddresses = map[string]string{
	"a.test": "198.51.100.1", "b.test": "198.51.100.2", "x.b.test": "198.51.100.2", "inner.test": "10.0.0.1",
}

func (z *zone) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	name := strings.TrimSuffix(query.Question[0].Name, ".")
	z.mu.Lock()
	z.asked = append(z.asked, name)
	z.mu.Unlock()
	reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	if address := zoneAddresses[name]; address != "" {
		record, _ := dns.NewRR(name + ". A " + address)
		reply.Rcode, reply.Answer = dns.RcodeSuccess, []dns.RR{record}
	}
	_ = w.WriteMsg(reply)
}

func (z *zone) takeAsked() []string {
	z.mu.Lock()
	defer z.mu.Unlock()
	asked := z.asked
	z.asked = nil
	return asked
}

func startZone(t *testing.T) (*Gateway, *zone) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	z := new(zone)
	go func() { _ = dns.ActivateAndServe(nil, socket, z) }()
	dialer, err := NewDialer(Options{DNS: []string{socket.LocalAddr().String()}})
	if err != nil {
		t.Fatal(err)
	}
	dialer.proxyFor = func(*url.URL) (*url.URL, error) { return nil, nil }
	return &Gateway{Config: Config{Dialer: dialer}}, z
}

func some[T any](random *rand.Rand, all ...T) []T {
	return slices.DeleteFunc(all, func(T) bool { return random.IntN(2) == 0 })
}

func one[T any](random *rand.Rand, all ...T) T { return all[random.IntN(len(all))] }

// Whatever a sandbox looks up, connects to and states, the gateway dials only
// public addresses that the policy allows or that a listed name has, asks no
// name server about a denied name, and leaves open only what it would admit.
func TestNoSequenceOfAttemptsLeavesThePolicy(t *testing.T) {
	gateway, z := startZone(t)
	names := []string{"a.test", "b.test", "x.b.test", "inner.test", "none.test"}
	admitted, cut := 0, 0
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		p := &SandboxProxy{Gateway: gateway, flows: map[*flow]struct{}{}}
		var settings model.Egress
		listed := func(name string) bool {
			return slices.Contains(settings.AllowOut, name) ||
				name == "x.b.test" && slices.Contains(settings.AllowOut, "*.b.test")
		}
		permits := func(address netip.Addr) bool {
			text := address.String()
			byName := slices.ContainsFunc(names, func(name string) bool { return listed(name) && zoneAddresses[name] == text })
			return !address.IsPrivate() && !fakeIPs.Contains(address) &&
				(byName || slices.Contains(settings.AllowOut, text) ||
					!settings.Offline && !slices.Contains(settings.DenyOut, text))
		}
		for step := range 40 {
			switch name := one(random, names...); {
			case step%10 == 0:
				settings = model.Egress{
					Offline: random.IntN(3) > 0, AllowOut: some(random, "198.51.100.1", "10.0.0.1"),
					DenyOut: some(random, "198.51.100.1", "198.51.100.2"),
				}
				if settings.Offline {
					settings.AllowOut = append(settings.AllowOut, some(random, "a.test", "*.b.test", "inner.test")...)
				}
				settings.Rules = one(random, settings.Rules, rulesFor("b.test"))
				if err := p.Apply(Owner{}, model.Network{Egress: settings}); err != nil {
					t.Fatal(err)
				}
			case step%3 == 0:
				for _, record := range p.answer(t.Context(), new(dns.Msg).SetQuestion(name+".", dns.TypeA)).Answer {
					if record.(*dns.A).A.IsPrivate() {
						t.Fatalf("seed %d: %s was answered with %s", seed, name, record)
					}
				}
			default:
				address := one(random, "198.51.100.1", "198.51.100.2", "198.51.100.3", "10.0.0.1", "198.18.0.1")
				tried := attempt{protocol: one(random, protoTCP, protoUDP, protoTLS, protoHTTP), name: name}
				tried.to = netip.AddrPortFrom(netip.MustParseAddr(address), one[uint16](random, 443, 5432))
				if tried.protocol == protoTCP || tried.protocol == protoUDP {
					tried.name = p.impliedName(p.binding.Load(), tried.to)
				}
				f := new(flow)
				f.cut = func() { delete(p.flows, f); cut++ }
				if _, v := p.admitFlow(context.Background(), f, tried); v.allowed {
					p.flows[f] = struct{}{}
					admitted++
				}
			}
			for f := range p.flows {
				if a := f.admission; len(a.addresses) != 1 || !permits(a.addresses[0]) {
					t.Fatalf("seed %d: %+v is open under %+v", seed, *a, settings)
				}
			}
			for _, name := range z.takeAsked() {
				if settings.Offline && !listed(name) {
					t.Fatalf("seed %d: %s was looked up under %+v", seed, name, settings)
				}
			}
		}
	}
	if admitted < 100 || cut < 20 {
		t.Errorf("only %d flows were admitted and %d cut", admitted, cut)
	}
}

func FuzzSniffProtocol(f *testing.F) {
	f.Add("GET / HTTP/1.1\r\nHost: A.test:80\r\n\r\n")
	f.Add("GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n")
	f.Add("\x16\x03\x01\x00\x05\x01\x00\x00\x01\x00")
	f.Fuzz(func(t *testing.T, sent string) {
		protocol, name := sniffProtocol(strings.NewReader(sent))
		if clean, valid := hostname.Clean(name); valid != (protocol != protoTCP) || clean != name {
			t.Fatalf("read as %s to %q", protocol, name)
		}
	})
}

func rulesFor(host hostname.Pattern) map[hostname.Pattern]map[string]string {
	return map[hostname.Pattern]map[string]string{host: {"X-Key": "1"}}
}
