package network

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
)

const testDomain = "cubby.test"

// renewWildcard writes a new certificate and key into dir, and returns its serial number.
func renewWildcard(t *testing.T, ca *testnet.CA, dir string) string {
	t.Helper()
	pair := ca.Issue("*." + testDomain)
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	for name, block := range map[string]*pem.Block{
		"cert.pem": {Type: "CERTIFICATE", Bytes: pair.Leaf.Raw}, "key.pem": {Type: "PRIVATE KEY", Bytes: key},
	} {
		if err := os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return pair.Leaf.SerialNumber.String()
}

// knowingOnlyTheDomain is a prefix for clients that have the network's DNS and CA, and no URL of E2B's.
func knowingOnlyTheDomain(t *testing.T, network *testnet.Network) []string {
	resolver := filepath.Join(t.TempDir(), "resolv.conf")
	if err := os.WriteFile(resolver, []byte("nameserver "+network.DNS.IP+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	return []string{
		"unshare", "--mount", "sh", "-c", `mount --bind "$0" /etc/resolv.conf && exec env "$@"`, resolver,
		"-u", "E2B_API_URL", "-u", "E2B_SANDBOX_URL", "-u", "E2B_VOLUME_API_URL",
		"E2B_DOMAIN=" + testDomain, "CUBBY_URL=https://api." + testDomain,
		"NODE_EXTRA_CA_CERTS=" + network.CAFile, "SSL_CERT_FILE=" + network.CAFile,
	}
}

func TestDomain(t *testing.T) {
	t.Parallel()
	network, files := testnet.New(t), t.TempDir()
	network.DNS.Set("*."+testDomain, testnet.ServerIP)
	renewWildcard(t, network.CA, files)
	s := network.Start(harness.Options{Flags: []string{
		"--listen", ":443", "--domain", testDomain, "--tls-cert", files + "/cert.pem", "--tls-key", files + "/key.pem",
		"--volume-size-mb", "32",
	}})
	s.Options.Prefix = slices.Concat(s.Options.Prefix, knowingOnlyTheDomain(t, network))
	newBrowser := func() *http.Client {
		transport := &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: network.CA.Pool()}, ForceAttemptHTTP2: true,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return network.Server.Dial(ctx, "tcp", testnet.ServerIP+":443")
			},
		}
		t.Cleanup(transport.CloseIdleConnections)
		return &http.Client{Transport: transport}
	}
	p := fixture.NewPreview(t, s, nil)
	page := fmt.Sprintf("https://3001-%s.%s", p.ID, testDomain)
	request := func(path string) *http.Request {
		request, _ := http.NewRequest(http.MethodGet, page+path, nil)
		return request
	}

	t.Run("previews", func(t *testing.T) {
		wantStreaming(t, newBrowser(), request)
		wantWebSocket(t, page, &websocket.DialOptions{HTTPClient: newBrowser()})
	})
	t.Run("renewal", func(t *testing.T) {
		held, err := newBrowser().Do(request("/held"))
		if err != nil {
			t.Fatal(err)
		}
		defer held.Body.Close()
		harness.WantSame(t, held.Proto, "HTTP/2.0")
		serial := renewWildcard(t, network.CA, files)
		harness.Eventually(t, func() error {
			fresh, err := newBrowser().Do(request("/"))
			if err != nil {
				t.Fatal(err)
			}
			defer fresh.Body.Close()
			if got := fresh.TLS.PeerCertificates[0].SerialNumber; got.String() != serial {
				return fmt.Errorf("the certificate is %v, want %s", got, serial)
			}
			return nil
		})
		p.Get(t, 3001, "/release", nil)
		body, _ := io.ReadAll(held.Body)
		harness.WantSame(t, string(body), "first\nsecond\n")
	})
	t.Run("command line", func(t *testing.T) {
		u := users.NewCLI(t, s)
		u.Prints(page, "sandbox", "url", p.ID, "3001")
		u.Mentions("E2B_DOMAIN='"+testDomain+"'", "env")
		u.Prints("hi", "sandbox", "exec", p.ID, "--", "echo", "hi")
		process, addresses := fixture.StartForwarding(u, p.ID, ":5432")
		if said := u.Here("head -1 </dev/tcp/" + strings.Replace(addresses[0], ":", "/", 1)); said != "hello" {
			t.Errorf("the database said %q", said)
		}
		u.Must(process.Process.Signal(os.Interrupt))
		process.Exits(130)
	})
	t.Run("JavaScript", func(t *testing.T) { s.NodeTest(t, "domain") })
	t.Run("Python", func(t *testing.T) { s.Pytest(t, "newest", "domain") })
}
