package server

import (
	"strings"
	"testing"
)

func TestPublicURL(t *testing.T) {
	for _, test := range []struct {
		domain  string
		ownPort int
		ownTLS  bool
		want    string
	}{
		{"", 443, true, ""},
		{" Cubby.Example.COM.\r", 443, true, "https://cubby.example.com"},
		{"x.test", 8443, true, "https://x.test:8443"},
		{"x.test:443", 8443, true, "https://x.test"},
		{"x.test", 8787, false, "https://x.test"},
		{"x.test:8443", 8787, false, "https://x.test:8443"},
		{"x.test:8787", 8787, false, "http://x.test:8787"},
		{"x.test", 80, false, "http://x.test"},
	} {
		name, port, err := (&Public{Domain: test.domain}).splitDomain()
		if got := publicURL(name, port, test.ownPort, test.ownTLS); err != nil || got.String() != test.want {
			t.Errorf("%+v returned %q, %v", test, got.String(), err)
		}
	}
}

func TestBadDomains(t *testing.T) {
	for _, domain := range []string{
		"https://x.test", "*.x.test", "x.test/", "x..test", "10.0.0.1", "x.test:0", "x.test:65536", " ",
	} {
		if _, _, err := (&Public{Domain: domain}).splitDomain(); err == nil || !strings.Contains(err.Error(), "bare name") {
			t.Errorf("%q returned %v", domain, err)
		}
	}
}
