package secure

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func issue(t *testing.T, serial int64, name string, life time.Duration) (cert, key []byte) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(serial), DNSNames: []string{name}, NotBefore: time.Now().Add(-time.Hour),
		NotAfter: time.Now().Add(life),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

func loadOneFile(t *testing.T, parts ...[]byte) (*Certificate, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "both.pem")
	must(t, os.WriteFile(file, slices.Concat(parts...), 0o600))
	return Load(file, file, "x.test")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	cert, key := issue(t, 1, "*.X.test", time.Hour)
	_, err := loadOneFile(t, []byte("\uFEFF"),
		bytes.ReplaceAll(slices.Concat(cert, []byte("\n\n"), key), []byte("\n"), []byte("\r\n")))
	must(t, err)
}

func TestUnfitCertificatesAreRefused(t *testing.T) {
	good, _ := issue(t, 1, "*.x.test", time.Hour)
	narrow, narrowKey := issue(t, 1, "api.x.test", time.Hour)
	old, oldKey := issue(t, 1, "*.x.test", -time.Minute)
	for cause, parts := range map[string][][]byte{
		"wildcard": {narrow, narrowKey}, "valid only": {old, oldKey}, "does not match": {good, oldKey}, "in PEM": {good},
	} {
		if _, err := loadOneFile(t, parts...); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestRenewalKeepsTheOldPairUntilTheNewIsWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		certFile, keyFile := filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
		cert, key := issue(t, 1, "*.x.test", time.Hour)
		must(t, os.WriteFile(certFile, cert, 0o600))
		must(t, os.WriteFile(keyFile, key, 0o600))
		loaded, err := Load(certFile, keyFile, "x.test")
		must(t, err)
		serves := func(want int64, changeErr error) {
			t.Helper()
			must(t, changeErr)
			time.Sleep(recheckInterval)
			if pair, _ := loaded.get(nil); pair.Leaf.SerialNumber.Int64() != want {
				t.Fatalf("serves %v, want %d", pair.Leaf.SerialNumber, want)
			}
		}
		cert, key = issue(t, 2, "*.x.test", time.Hour)
		serves(1, os.Remove(certFile))
		serves(1, os.WriteFile(certFile, cert, 0o600))
		serves(2, os.WriteFile(keyFile, key, 0o600))
	})
}

// fromAfar makes each client look like another machine.
type fromAfar struct{ net.Listener }

func (l fromAfar) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return farConn{conn}, err
}

type farConn struct{ net.Conn }

func (farConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func TestPlainHTTPIsForThisMachineOnly(t *testing.T) {
	cert, key := issue(t, 1, "*.x.test", time.Hour)
	loaded, err := loadOneFile(t, cert, key)
	must(t, err)
	for want, far := range map[string]bool{"served": false, "HTTP request to an HTTPS server": true} {
		inner, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		if far {
			inner = fromAfar{inner}
		}
		server := &http.Server{
			Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "served") }),
		}
		go func() { _ = server.Serve(Listen(inner, loaded)) }()
		defer server.Close()
		silent, err := net.Dial("tcp", inner.Addr().String())
		must(t, err)
		defer silent.Close()
		response, err := (&http.Client{Timeout: firstByteTimeout / 2}).Get("http://" + inner.Addr().String())
		must(t, err)
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if !strings.Contains(string(body), want) {
			t.Errorf("got %q, want %q", body, want)
		}
	}
}
