package project

import (
	"regexp"
	"strings"

	"golang.org/x/net/http/httpguts"

	"cubby/internal/util/apierr"
	"cubby/internal/util/hostname"
)

// maxSealedBytes leaves the placeholder room within a rule's header.
const maxSealedBytes = 4 << 10

var sealedPlaceholder = regexp.MustCompile(`\$\{e2b\.sealed\.([A-Za-z0-9+/]+)\}`)

// SealFor returns a placeholder that carries its own value, for a caller who may not store secrets.
func (s *Secrets) SealFor(project, host, value string) (string, error) {
	pattern, err := hostname.Parse(host)
	switch {
	case err != nil:
		return "", apierr.New(apierr.Invalid, "host: %w", err)
	case value == "" || len(value) > maxSealedBytes || !httpguts.ValidHeaderFieldValue(value):
		return "", apierr.New(apierr.Invalid, "value must have 1 to %d bytes, and no line break or control character",
			maxSealedBytes)
	}
	return "${e2b.sealed." + s.key.Seal(sealedOwner(project), string(pattern)+" "+value) + "}", nil
}

func (s *Secrets) unseal(project, sealed string, matches func(hostname.Pattern) bool) (string, error) {
	plain, err := s.key.Open(sealedOwner(project), sealed)
	host, value, _ := strings.Cut(plain, " ")
	if err != nil || !matches(hostname.Pattern(host)) {
		return "", apierr.New(apierr.Forbidden, "a sealed value is damaged, or was made for another host, project or server")
	}
	return value, nil
}

func sealedOwner(project string) string { return "sealed value\x00" + project }

// WithoutSealed leaves, of a header's placeholders, only those that name stored secrets.
func WithoutSealed(text string) string { return sealedPlaceholder.ReplaceAllString(text, "-") }
