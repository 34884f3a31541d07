// Package secure puts TLS on the server's one port.
package secure

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// recheckInterval is how often, at most, a handshake looks at the files.
const recheckInterval = time.Second

// Certificate is a pair of PEM files, which may be replaced while the server runs.
type Certificate struct {
	certFile, keyFile string
	// names are the host names that every pair must be valid for.
	names   []string
	current atomic.Pointer[tls.Certificate]

	// checking guards the fields below. A handshake that finds it locked does not wait.
	checking          sync.Mutex
	checked           time.Time
	lastCert, lastKey []byte
	lastError         string
}

// Load reads the first pair. With a domain, it must cover the API's name and the sandboxes'.
func Load(certFile, keyFile, domain string) (*Certificate, error) {
	c := &Certificate{certFile: certFile, keyFile: keyFile}
	if domain != "" {
		c.names = []string{"api." + domain, "8000-sandbox." + domain}
	}
	return c, c.reload()
}

func (c *Certificate) reload() error {
	certPEM, certErr := os.ReadFile(c.certFile)
	keyPEM, keyErr := os.ReadFile(c.keyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return fmt.Errorf("reading the TLS certificate: %w", err)
	}
	if c.lastCert != nil && bytes.Equal(certPEM, c.lastCert) && bytes.Equal(keyPEM, c.lastKey) {
		return nil
	}
	byteOrderMark := []byte("\uFEFF")
	pair, err := tls.X509KeyPair(bytes.TrimPrefix(certPEM, byteOrderMark), bytes.TrimPrefix(keyPEM, byteOrderMark))
	if err != nil {
		return fmt.Errorf("%s and %s are not a certificate and its unencrypted key, in PEM: %w", c.certFile, c.keyFile, err)
	}
	if now := time.Now(); now.After(pair.Leaf.NotAfter) || now.Before(pair.Leaf.NotBefore) {
		return fmt.Errorf("%s is valid only from %s to %s", c.certFile, pair.Leaf.NotBefore, pair.Leaf.NotAfter)
	}
	for _, name := range c.names {
		if err := pair.Leaf.VerifyHostname(name); err != nil {
			return fmt.Errorf("%s must be a wildcard certificate for the domain: %w", c.certFile, err)
		}
	}
	c.lastCert, c.lastKey = certPEM, keyPEM
	c.current.Store(&pair)
	slog.Info("loaded the TLS certificate", "file", c.certFile, "expires", pair.Leaf.NotAfter)
	return nil
}

func (c *Certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if c.checking.TryLock() {
		defer c.checking.Unlock()
		if time.Since(c.checked) >= recheckInterval {
			c.checked = time.Now()
			err := c.reload()
			if err != nil && err.Error() != c.lastError {
				slog.Error("keeping the old TLS certificate", "error", err)
			}
			c.lastError = fmt.Sprint(err)
		}
	}
	return c.current.Load(), nil
}
