// Package project keeps tenants apart: who is calling, with which key or token, and each project's secrets and usage.
package project

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/durable"
)

const (
	// adminName is that of the key in the data directory.
	adminName   = "admin"
	longestName = 64
)

// Keys checks API keys against their stored hashes.
type Keys struct{ store *db.Store }

func NewKeys(records *db.Store) *Keys { return &Keys{records} }

// SetAdminKey makes key the admin's, in place of any earlier one.
func (k *Keys) SetAdminKey(ctx context.Context, key string) error {
	return k.store.PutKey(ctx, model.Key{Project: Default, Name: adminName, Admin: true}, hash(key))
}

// Create makes a key. This is the only time that its text is known.
func (k *Keys) Create(ctx context.Context, key model.Key) (created model.Key, secret string, err error) {
	key.Name, key.CreatedAt = strings.ToLower(key.Name), model.Now()
	switch {
	case !ValidName(key.Name):
		return key, "", apierr.New(apierr.Invalid, "%.100q cannot name a key: use 1 to %d letters, digits, - and _",
			key.Name, longestName)
	case key.Admin == (len(key.Profiles) > 0):
		return key, "", apierr.New(apierr.Invalid, "a key is either limited to profiles or an admin's: give one of the two")
	}
	secret = NewKey()
	if err = k.store.AddKey(ctx, key, hash(secret)); errors.Is(err, db.ErrNameTaken) {
		// A new key with a revoked one's name would inherit its sandboxes.
		err = apierr.New(apierr.Conflict, "there is, or was, a key named %s; choose another name", key.Name)
	}
	return key, secret, err
}

// ValidName reports whether text in lower case can name a key or a profile.
func ValidName(text string) bool {
	return text != "" && len(text) <= longestName && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789_-") == ""
}

// Revoke makes a key useless from now on.
func (k *Keys) Revoke(ctx context.Context, project, name string) error {
	name = strings.ToLower(name)
	if project == Default && name == adminName {
		return apierr.New(apierr.Invalid,
			"the server's own key cannot be revoked; replace it in the data directory or in CUBBY_API_KEY, and restart")
	}
	err := k.store.RevokeKey(ctx, project, name)
	if errors.Is(err, db.ErrNotFound) {
		return apierr.New(apierr.NotFound, "key %.100q was not found; `cubby key list` shows the keys", name)
	}
	return err
}

// KeyIn returns the key that a request carries. Some clients can send only a bearer token.
func KeyIn(header http.Header) string {
	scheme, token, _ := strings.Cut(header.Get("Authorization"), " ")
	if header.Get("X-API-Key") == "" && strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return header.Get("X-API-Key")
}

// Authenticate returns the caller that has the key, or the context's caller if there is one.
func (k *Keys) Authenticate(ctx context.Context, key string) (Caller, error) {
	if caller, found := CallerIn(ctx); found {
		return caller, nil
	}
	if key == "" {
		return Caller{}, apierr.New(apierr.Unauthenticated, "send an API key in the X-API-Key header; `cubby env` prints it")
	}
	found, err := k.store.KeyByHash(ctx, hash(key))
	if errors.Is(err, db.ErrNotFound) {
		return Caller{}, apierr.New(apierr.Unauthenticated,
			"the API key is not one of this server's; `cubby env` prints the right one")
	}
	return callerOf(found), err
}

// LoadCaller returns the current state of the caller that acted in a project under a key's name.
func LoadCaller(ctx context.Context, records *db.Store, project, name string) (Caller, error) {
	if own, visits := strings.CutPrefix(name, visitorPrefix); visits {
		key, err := records.KeyByName(ctx, Default, own)
		return callerOf(key).visiting(project), err
	}
	key, err := records.KeyByName(ctx, project, name)
	return callerOf(key), err
}

// A fast hash will do: keys are random, not remembered by people.
func hash(key string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(key))) }

// NewKey makes a key in the form that the strictest E2B clients demand.
func NewKey() string {
	random := make([]byte, 20)
	rand.Read(random)
	return "e2b_" + hex.EncodeToString(random)
}

// LoadKeyFile reads the key at path, and first makes it if there is none.
func LoadKeyFile(path string) (string, error) {
	key, err := db.ReadKeyFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		key = NewKey()
		err = durable.WriteFile(path, []byte(key+"\n"))
	}
	return key, err
}
