package ingress

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"
	"time"

	"cubby/internal/service/project"
	"cubby/internal/util/apierr"
)

const (
	failedSearchesPerSecond = 20
	failedSearchBurst       = 200
	// maxSignedBytes bounds what a search hashes for each sandbox; a path has 4096 at most.
	maxSignedBytes = 8 << 10
)

var errBadSignature = apierr.New(apierr.Unauthenticated, "the URL's signature is missing or wrong, or its sandbox is not running")

var signedOperations = map[string]string{http.MethodGet: "read", http.MethodHead: "read", http.MethodPost: "write"}

// signedURL is what a URL claims that a sandbox's token has signed.
type signedURL struct {
	// The token goes between the two.
	before, after string
	signature     string
	expiry        string
}

func isSigned(r *http.Request) bool {
	return r.URL.Path == "/files" && r.Header.Get(accessTokenHeader) == ""
}

func parseSignedURL(r *http.Request) (signedURL, error) {
	query := r.URL.Query()
	operation := signedOperations[r.Method]
	signed := signedURL{
		before:    query.Get("path") + ":" + operation + ":" + query.Get("username") + ":",
		signature: query.Get("signature"),
		expiry:    query.Get("signature_expiration"),
	}
	if signed.expiry != "" {
		signed.after = ":" + signed.expiry
	}
	// A repeated parameter could be read one way here and another way inside.
	repeated := len(query["path"]) > 1 || len(query["username"]) > 1
	if operation == "" || signed.signature == "" || repeated || len(signed.before)+len(signed.after) > maxSignedBytes {
		return signed, errBadSignature
	}
	if signed.expiry != "" {
		if at, err := strconv.ParseInt(signed.expiry, 10, 64); err != nil || at < time.Now().Unix() {
			return signed, apierr.New(apierr.Unauthenticated, "the URL's signature has expired; ask for a new URL")
		}
	}
	return signed, nil
}

func (s signedURL) isBy(token string) bool {
	digest := sha256.Sum256([]byte(s.before + token + s.after))
	return subtle.ConstantTimeCompare([]byte(s.signature), []byte("v1_"+base64.RawStdEncoding.EncodeToString(digest[:]))) == 1
}

func (i *Ingress) checkSignature(r *http.Request, id string) error {
	signed, err := parseSignedURL(r)
	if err == nil && !signed.isBy(i.tokens.For(project.Envd, id)) {
		return errBadSignature
	}
	return err
}

// findSigner returns the sandbox whose token signed the URL, by trying every reachable sandbox's.
func (i *Ingress) findSigner(r *http.Request) (string, error) {
	signed, err := parseSignedURL(r)
	if err != nil {
		return "", err
	}
	if i.searches.Tokens() < 1 {
		return "", apierr.New(apierr.TooMany, "too many URLs with wrong signatures have come in; try again in a second")
	}
	isSigner := func(id string) bool { return signed.isBy(i.tokens.For(project.Envd, id)) }
	candidates := append(i.sandboxes.Reachable(), i.owners.Keys()...)
	at := slices.IndexFunc(candidates, isSigner)
	if at < 0 && i.cluster != nil {
		if candidates, err = i.remote.list(r.Context(), i.cluster.Store); err != nil {
			return "", err
		}
		at = slices.IndexFunc(candidates, isSigner)
	}
	if at < 0 {
		i.searches.Allow()
		return "", errBadSignature
	}
	return candidates[at], nil
}
