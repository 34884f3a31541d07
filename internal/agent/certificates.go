package agent

import (
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"

	"cubby/internal/proto/agentapi"
)

// imageCABundles are where distributions keep their CAs: Debian and Alpine, Fedora, and SUSE.
var imageCABundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}

// writeCertificates writes the CA bundles and package manager settings that the host's environment variables point
// to. Files from earlier calls stay, because running processes may still use them.
func writeCertificates(root string, certificates []byte, files map[string]string) error {
	if len(certificates)+len(files) == 0 {
		return nil
	}
	var all, extra []byte
	for _, path := range imageCABundles {
		if all, _ = os.ReadFile(filepath.Join(root, path)); len(all) > 0 {
			break
		}
	}
	// Every TLS client parses every certificate at start-up, so duplicates are left out.
	known := map[string]bool{}
	for block, rest := pem.Decode(all); block != nil; block, rest = pem.Decode(rest) {
		known[string(block.Bytes)] = true
	}
	for block, rest := pem.Decode(certificates); block != nil; block, rest = pem.Decode(rest) {
		if !known[string(block.Bytes)] {
			known[string(block.Bytes)] = true
			extra = append(extra, pem.EncodeToMemory(block)...)
		}
	}
	err := errors.Join(
		os.MkdirAll(filepath.Join(root, agentapi.NetworkDir), 0o755),
		replaceFile(filepath.Join(root, agentapi.ExtraCAPath), string(extra)),
		replaceFile(filepath.Join(root, agentapi.CABundlePath), string(all)+"\n"+string(extra)))
	for name, content := range files {
		err = errors.Join(err, replaceFile(filepath.Join(root, agentapi.NetworkDir, name), content))
	}
	return err
}
