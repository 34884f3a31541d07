package client

import (
	"crypto/sha256"
	"encoding/base64"
	"strconv"
	"strings"
	"time"
)

// DownloadURL returns a URL from which anyone can GET a file until it expires.
func (s *Sandbox) DownloadURL(path string, expires time.Time) string {
	return s.signedURL(path, "read", expires)
}

// UploadURL returns a URL to which anyone can POST a file until it expires. A
// path that ends in a slash is a folder, which takes the files of a form.
func (s *Sandbox) UploadURL(path string, expires time.Time) string {
	return s.signedURL(path, "write", expires)
}

func (s *Sandbox) signedURL(path, operation string, expires time.Time) string {
	expiry := strconv.FormatInt(expires.Unix(), 10)
	digest := sha256.Sum256([]byte(strings.Join([]string{path, operation, s.user, s.token, expiry}, ":")))
	signature := "v1_" + base64.RawStdEncoding.EncodeToString(digest[:])
	return s.fileURL(path) + "&" + query("signature", signature, "signature_expiration", expiry).Encode()
}
