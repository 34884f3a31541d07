package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cubby/e2e/harness"
	"cubby/e2e/testnet"
)

const everywhere = "0.0.0.0/0"

// world is the network that testdata/policies.json and the SDKs' network suites speak of.
type world struct {
	*testnet.Network
	server           *harness.Server
	site             *http.ServeMux
	open, other, api *testnet.Host
}

// newWorld fails the test if, by its end, anything has reached a host that no
// policy opens, or a name server has heard a name that starts with "leak".
func newWorld(t *testing.T, options harness.Options) *world {
	w := &world{Network: testnet.New(t), site: testnet.Site()}
	host := func(ip string, names ...string) *testnet.Host { return w.HostAt(ip, names...).Serve(w.site).Echo(7) }
	greet := func(conn net.Conn) { fmt.Fprintln(conn, "hello") }
	w.open = host("198.51.100.10", "open.test", "twin.test", "alias.test", "fickle.test").ServeTCP(22, greet).ServeTCP(2222, greet)
	w.other = host("198.51.100.11", "other.test")
	host("198.51.100.12", "wild.test", "*.wild.test")
	w.api = host("198.51.100.13", "api.test", "*.api.test")
	host("10.88.0.1", "opened.test")
	w.HiddenHostAt("192.0.2.1", "hidden.test").Serve(w.site).Echo(7)
	proxies := w.HostAt("198.51.100.20", "socks.test")
	proxies.ServeSOCKS(1080, testnet.Login{Username: "ann", Password: "open sesame"})
	proxies.ServeSOCKSOverTLS(1443, w.CA.Issue("socks.test"), testnet.Login{})
	second := w.HostAt("198.51.100.53").ServeDNS()
	second.Set("second.test", w.open.IP)

	private := host("10.77.0.1", "private.test")
	private.ServeSOCKS(1080, testnet.Login{})
	privateDNS := private.ServeDNS()
	closed := []*testnet.Host{
		private, host("172.16.77.1"), host("192.168.77.1"), host("100.64.77.1"), host("169.254.10.10"),
		host("2001:db8::1", "six.test"), host("198.51.100.66"),
	}
	var ownContacts atomic.Int32
	own := w.Server.Listen("0.0.0.0:7")
	go func() {
		for conn, err := own.Accept(); err == nil; conn, err = own.Accept() {
			ownContacts.Add(1)
			conn.Close()
		}
	}()
	w.DNS.Set("alias.test", "open.test")
	w.DNS.Set("inward.test", "private.test")
	w.DNS.Set("mixed.test", private.IP, w.open.IP)
	w.DNS.Set("loopback.test", "127.0.0.1")
	for path, ip := range map[string]string{"/turn-private": private.IP, "/turn-public": w.open.IP} {
		w.site.HandleFunc(path, func(answer http.ResponseWriter, _ *http.Request) {
			w.DNS.Set("fickle.test", ip)
			fmt.Fprint(answer, "hello")
		})
	}
	w.site.HandleFunc("/header/{name}", func(answer http.ResponseWriter, r *http.Request) {
		value := strings.Join(r.Header.Values(r.PathValue("name")), "|")
		if r.URL.Query().Has("spread") { // so that the gateway does not mask it
			value = strings.Join(strings.Split(value, ""), "~")
		}
		_, _ = io.WriteString(answer, value)
	})
	t.Cleanup(func() {
		for _, host := range closed {
			if host.Contacts() > 0 {
				t.Errorf("%s was reached", host.IP)
			}
		}
		if ownContacts.Load() > 0 || len(privateDNS.Queries()) > 0 {
			t.Error("the server's own host, or a private name server, was reached")
		}
		for _, name := range slices.Concat(w.DNS.Queries(), second.Queries()) {
			if strings.HasPrefix(name, "leak") {
				t.Errorf("the name %s left", name)
			}
		}
	})
	options.Flags = append([]string{"--allow-egress", "10.88.0.0/16"}, options.Flags...)
	w.server = w.Start(options)
	return w
}

// create makes a sandbox that is killed when the test ends.
func (w *world) create(t *testing.T, network harness.JSON) *harness.Sandbox {
	t.Helper()
	sandbox := w.server.Create(t, harness.JSON{"network": network})
	t.Cleanup(func() { _, _ = w.server.Try(http.MethodDelete, "/sandboxes/"+sandbox.ID, nil) })
	return sandbox
}

func allowOnly(entries ...string) harness.JSON {
	return harness.JSON{"denyOut": []string{everywhere}, "allowOut": entries}
}

// setsHeader is the rules of a network that sets one header for some hosts.
func setsHeader(name, value string, hosts ...string) harness.JSON {
	rules := harness.JSON{}
	for _, host := range hosts {
		rules[host] = []harness.JSON{{"transform": harness.JSON{"headers": harness.JSON{name: value}}}}
	}
	return rules
}

// outcomes says how each target of testdata/reach.py should fare.
type outcomes map[string]string

func requireReach(t *testing.T, sandbox *harness.Sandbox, want outcomes) {
	t.Helper()
	source, err := os.ReadFile(harness.Path(t, "e2e", "testdata", "reach.py"))
	if err != nil {
		t.Fatal(err)
	}
	command := "python3 -"
	for target := range want {
		command += " '" + target + "'"
	}
	var got outcomes
	if err := json.Unmarshal([]byte(sandbox.Run(t, command+" <<'END'\n"+string(source)+"END")), &got); err != nil {
		t.Fatal(err)
	}
	if difference := cmp.Diff(want, got); difference != "" {
		t.Fatalf("(-want +got):\n%s", difference)
	}
}

func requirePrints(t *testing.T, sandbox *harness.Sandbox, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(sandbox.Run(t, script)); got != want {
		t.Fatalf("%s\nprinted %q, want %q", script, got, want)
	}
}
