package project

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"sync"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/storage/db/seal"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

const (
	maxSecrets     = 1000
	secretIDPrefix = "sec_"
	// randomPrefix starts the reference of a secret that is not known by its name.
	randomPrefix = "v2."
	// settingOwner owns what Seal encrypts. Unlike a secret's owner, it has no zero byte.
	settingOwner = "setting"
)

var secretName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`) })

// Secrets keeps credentials encrypted. A value leaves only through Expand.
type Secrets struct {
	store *db.Store
	key   *seal.Key
}

// NewSecrets returns the secrets in a store, under a key derived from the server's.
func NewSecrets(records *db.Store, serverKey string) (*Secrets, error) {
	key, err := seal.NewKey(serverKey, "cubby secrets 1")
	return &Secrets{records, key}, err
}

func ownerOf(secret model.Secret) string { return secret.Project + "\x00" + secret.ID }

// Create stores a secret. A randomized one is known to placeholders by a random text, and not by name.
func (s *Secrets) Create(
	ctx context.Context, project, name string, randomized bool, content SecretContent,
) (model.Secret, error) {
	if !secretName().MatchString(name) {
		return model.Secret{}, apierr.New(apierr.Invalid,
			"a secret's name has 1 to 128 letters, digits, _, - and ., and starts with neither of the last two")
	}
	name = strings.ToLower(name)
	if strings.HasPrefix(name, secretIDPrefix) || strings.HasPrefix(name, randomPrefix) {
		return model.Secret{}, apierr.New(apierr.Invalid, "a secret's name may not start with %s or %s, "+
			"as ids and randomized placeholders do", secretIDPrefix, randomPrefix)
	}
	secret := model.Secret{ID: secretIDPrefix + ids.New(), Project: project, Name: name, Reference: name, Version: 1}
	if randomized {
		secret.Reference = randomPrefix + ids.New() + ids.New()
	}
	if err := s.put(&secret, content); err != nil {
		return model.Secret{}, err
	}
	secret.CreatedAt = secret.UpdatedAt
	return secret, s.store.InsertSecret(ctx, secret, maxSecrets)
}

// Update stores the next version. Hosts change only together with the value, so
// nobody can point a value that they do not know at a host of their own.
func (s *Secrets) Update(ctx context.Context, project, idOrName string, content SecretContent) (model.Secret, error) {
	secret, err := s.Get(ctx, project, idOrName)
	if err == nil {
		err = s.put(&secret, content)
	}
	if err != nil {
		return model.Secret{}, err
	}
	secret, err = s.store.ReviseSecret(ctx, secret)
	return secret, describeAbsence(err, idOrName)
}

func (s *Secrets) put(secret *model.Secret, content SecretContent) error {
	content, err := content.normalized()
	if err != nil {
		return err
	}
	secret.Sealed = s.key.Seal(ownerOf(*secret), content.Value)
	secret.Hosts, secret.Metadata = content.Hosts, content.Metadata
	secret.UpdatedAt = model.Now()
	return nil
}

// Get finds a secret by its id or its name, in any case.
func (s *Secrets) Get(ctx context.Context, project, idOrName string) (model.Secret, error) {
	secret, err := s.store.Secret(ctx, project, strings.ToLower(idOrName))
	return secret, describeAbsence(err, idOrName)
}

// Delete removes a secret, also one that rules still name.
func (s *Secrets) Delete(ctx context.Context, project, idOrName string) error {
	secret, err := s.Get(ctx, project, idOrName)
	if err != nil {
		return err
	}
	return s.store.DeleteSecret(ctx, secret)
}

func describeAbsence(err error, idOrName string) error {
	if errors.Is(err, db.ErrNotFound) {
		return apierr.New(apierr.NotFound, "there is no secret %.128q", idOrName)
	}
	return err
}

// Seal encrypts a credential that is kept in another record, such as a proxy's password.
func (s *Secrets) Seal(plain string) string { return s.key.Seal(settingOwner, plain) }

func (s *Secrets) Unseal(sealed string) (string, error) { return s.key.Open(settingOwner, sealed) }
