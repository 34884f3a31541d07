package project

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"

	"cubby/internal/util/ids"
)

// Purpose keeps a token for one thing from opening another.
type Purpose string

const (
	// Envd tokens open a sandbox's commands and files.
	Envd Purpose = "envd"
	// Traffic tokens open a sandbox's other ports.
	Traffic Purpose = "traffic"
	// Volume tokens open a volume's content.
	Volume Purpose = "volume"
	// The Backup token, which is for no id, opens all that the server keeps.
	Backup Purpose = "backup"
)

// Tokens derives tokens from the server's key, so that they need no storing
// and stay the same for as long as their sandbox exists.
type Tokens struct{ key []byte }

func NewTokens(serverKey string) Tokens { return Tokens{[]byte(serverKey)} }

// For returns the token of the object with that id. The token starts with the id, so it can route a request that names
// nothing else.
func (t Tokens) For(purpose Purpose, id string) string {
	mac := hmac.New(sha256.New, t.key)
	fmt.Fprintf(mac, "%s\x00%s", purpose, id)
	return fmt.Sprintf("%s%.20x", id, mac.Sum(nil))
}

// Opens reports whether token is the token of the object with that id.
func (t Tokens) Opens(purpose Purpose, id, token string) bool {
	return hmac.Equal([]byte(token), []byte(t.For(purpose, id)))
}

// NamedBy returns the id that a token claims to be for.
func NamedBy(token string) string { return token[:min(len(token), ids.Length)] }
