package egress

import (
	"net/netip"
	"strings"
	"testing"

	"cubby/internal/model"
	"cubby/internal/util/hostname"
)

func TestCheckNamesTheCause(t *testing.T) {
	rule := func(name, value string) map[hostname.Pattern]map[string]string {
		return map[hostname.Pattern]map[string]string{"a.test": {name: value}}
	}
	for cause, settings := range map[string]model.Egress{
		"denyOut takes no names":   {DenyOut: []string{"a.test"}},
		"add 0.0.0.0/0 to denyOut": {AllowOut: []string{"a.test"}, DenyOut: []string{"0.0.0.0/1"}},
		"no IPv6":                  {AllowOut: []string{"2001:db8::/32"}},
		"no scheme, port or path":  {AllowOut: []string{"https://a.test"}, Offline: true},
		"not an IPv4 address":      {DNSServers: []string{"dns.test"}},
		"1000 entries":             {DenyOut: make([]string, maxEntries+1)},
		"host:port":                {Proxy: model.Proxy{Address: "socks5://a.test:1080"}},
		"is not enabled":           {Proxy: model.Proxy{Address: "a.test:1080", ServerName: "b.test"}},
		"no PEM certificate":       {Proxy: model.Proxy{Address: "a.test:1080", TLS: true, CACert: "rubbish"}},
		"cannot set Host":          {Rules: rule("host", "b.test")},
		"a line break":             {Rules: rule("X-Key", "hidden\r\nX-Other: 1")},
	} {
		if err := Check(settings); err == nil || !strings.Contains(err.Error(), cause) ||
			strings.Contains(err.Error(), "hidden") {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

func TestHalvesDenyAsMuchAsTheWhole(t *testing.T) {
	p, err := compile(model.Network{Egress: model.Egress{DenyOut: []string{"0.0.0.0/1", "128.0.0.0/1"}}})
	if err != nil {
		t.Fatal(err)
	}
	if v, _ := p.evaluateName("data.a.test"); v.allowed {
		t.Error("a name may be looked up although no address may be reached")
	}
}

func TestAddressFilter(t *testing.T) {
	g := addressFilter{opened: []netip.Prefix{netip.MustParsePrefix("10.20.0.0/16")}}
	for text, want := range map[string]bool{
		"198.51.100.7": true, "10.20.3.4": true, "::ffff:10.20.3.4": true, "2001:db8::1": true,
		"10.21.0.1": false, "127.0.0.1": false, "0.0.0.0": false, "169.254.1.1": false, "100.64.0.1": false,
		"172.31.255.255": false, "192.168.0.1": false, "224.0.0.1": false, "255.255.255.255": false,
		"::1": false, "::": false, "::ffff:127.0.0.1": false, "fe80::1%lo": false, "fd00::1": false,
		"64:ff9b::a00:1": false, "2002:a00:1::": false,
	} {
		if v := g.evaluate(netip.MustParseAddr(text)); v.allowed != want {
			t.Errorf("%s: %+v", text, v)
		}
	}
}

func FuzzCheck(f *testing.F) {
	f.Add("*.a.test", "0.0.0.0/0", "a.test:1080")
	f.Add("::ffff:1.2.3.4/120", "fe80::1%lo", "[::1]:1")
	f.Fuzz(func(t *testing.T, allowed, denied, proxy string) {
		p, err := compile(model.Network{
			Egress: model.Egress{AllowOut: []string{allowed}, DenyOut: []string{denied}, Proxy: model.Proxy{Address: proxy}},
		})
		if prefix, notRange := ParseRange(allowed); err == nil && notRange == nil && !p.evaluateAddress(prefix.Addr()).allowed {
			t.Fatalf("%q is allowed, but loses to %q", allowed, denied)
		}
	})
}
