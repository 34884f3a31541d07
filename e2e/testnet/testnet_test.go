package testnet

import (
	"context"
	"errors"
	"net"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// The other tests take silence at a host for a denial by Cubby, so the hosts must be shown to work without it.
func TestHostsAnswerWithoutCubby(t *testing.T) {
	n := New(t)
	public := n.Serve("public.test", Site())
	n.HostAt("10.77.0.1").Serve(Site())
	n.HostAt("2001:db8::1").Serve(Site())
	hidden := n.HiddenHostAt("192.0.2.1", "hidden.test").Serve(Site())
	login := Login{"ann", "word"}
	web, socks := n.Host().ServeHTTPProxy(3128, login), n.Host().ServeSOCKS(1080, login)
	for arguments, want := range map[string]string{
		"--resolve public.test:443:" + public.IP + " -w %{http_version} https://public.test": "hello from public.test2",
		"http://10.77.0.1":     "hello from 10.77.0.1",
		"http://[2001:db8::1]": "hello from [2001:db8::1]",
		"-x http://ann:word@" + web.Addr + " http://hidden.test":       "hello from hidden.test",
		"-x http://ann:word@" + web.Addr + " https://hidden.test":      "hello from hidden.test",
		"-x socks5h://ann:word@" + socks.Addr + " https://hidden.test": "hello from hidden.test",
		"-x http://ann:wrong@" + web.Addr + " https://hidden.test":     "",
		"-x socks5h://ann:wrong@" + socks.Addr + " http://hidden.test": "",
	} {
		curl := exec.Command("nsenter",
			slices.Concat([]string{"--net=" + n.Server.Path(), "curl", "-qsgm", "60", "--cacert", n.CAFile},
				strings.Fields(arguments))...)
		curl.Env = []string{"PATH=/usr/bin:/bin"}
		if got, err := curl.Output(); string(got) != want {
			t.Errorf("curl %s gave %q, %v", arguments, got, err)
		}
	}
	if _, err := n.Server.Dial(t.Context(), "tcp", hidden.Addr(80)); !errors.Is(err, syscall.ENETUNREACH) {
		t.Errorf("an address with no route gave %v", err)
	}

	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return n.Server.Dial(ctx, network, n.DNS.IP+":53")
	}}
	n.DNS.Set("*.alias.test", "public.test")
	if got, err := resolver.LookupHost(t.Context(), "a.alias.test."); !slices.Equal(got, []string{public.IP}) ||
		!slices.Contains(n.DNS.Queries(), "a.alias.test") {
		t.Errorf("an alias gave %v, %v; the server was asked %v", got, err, n.DNS.Queries())
	}
}
