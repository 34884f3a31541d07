package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"time"
)

// authority is the CA that sandboxes trust for intercepted hosts. It is derived
// from the server's key, so a sandbox paused for years still trusts it.
type authority struct {
	root         *x509.Certificate
	pem          []byte
	key, leafKey *ecdsa.PrivateKey
}

func newAuthority(serverKey string) (*authority, error) {
	seed, err := hkdf.Key(sha256.New, []byte(serverKey), nil, "egress CA", 32)
	if err != nil {
		return nil, err
	}
	seed[0] &= 0x7f // below the curve's order
	a := new(authority)
	if a.key, err = ecdsa.ParseRawPrivateKey(elliptic.P256(), seed); err != nil {
		return nil, err
	}
	if a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	public, err := a.key.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	root := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: fmt.Sprintf("Cubby gateway %.4x", sha256.Sum256(public))},
		NotBefore:    time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:     time.Date(2220, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage:     x509.KeyUsageCertSign,
		IsCA:         true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	signed, err := x509.CreateCertificate(rand.Reader, root, root, &a.key.PublicKey, a.key)
	if err != nil {
		return nil, err
	}
	a.pem = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
	a.root, err = x509.ParseCertificate(signed)
	return a, err
}

// serverTLS returns a config that impersonates a host. A certificate costs less than the handshake, so none is cached.
func (a *authority) serverTLS(name string) *tls.Config {
	return &tls.Config{
		NextProtos:             []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			signed, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
				Subject:     pkix.Name{Organization: []string{"Cubby gateway"}},
				DNSNames:    []string{name},
				NotBefore:   time.Now().Add(-24 * time.Hour),
				NotAfter:    time.Now().Add(7 * 24 * time.Hour),
				KeyUsage:    x509.KeyUsageDigitalSignature,
				ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
			}, a.root, &a.leafKey.PublicKey, a.key)
			return &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: a.leafKey}, err
		},
	}
}
