// Package seal encrypts what is stored, under a key derived from the server's.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base64"
	"errors"
)

// ErrOtherKey means that a text cannot be decrypted.
var ErrOtherKey = errors.New("it was encrypted under another server key, or is damaged")

// Key encrypts texts. Each text is bound to an owner, and cannot be decrypted for another.
type Key struct{ aead cipher.AEAD }

// NewKey derives the key for one purpose.
func NewKey(serverKey, purpose string) (*Key, error) {
	key, err := hkdf.Key(sha256.New, []byte(serverKey), nil, purpose, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &Key{aead}, err
}

// Seal encrypts a text, and returns it in base64.
func (k *Key) Seal(owner, plain string) string {
	return base64.RawStdEncoding.EncodeToString(k.aead.Seal(nil, nil, []byte(plain), []byte(owner)))
}

// Open decrypts what Seal returned.
func (k *Key) Open(owner, sealed string) (string, error) {
	raw, err := base64.RawStdEncoding.DecodeString(sealed)
	if err == nil {
		raw, err = k.aead.Open(raw[:0], nil, raw, []byte(owner))
	}
	if err != nil {
		return "", ErrOtherKey
	}
	return string(raw), nil
}
