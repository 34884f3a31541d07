package project

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/hostname"
)

const (
	placeholderStart = "${e2b.secrets."
	identityStart    = "${e2b.identity"
	// maxFilledBytes keeps a text that repeats a placeholder from growing a thousandfold.
	maxFilledBytes = 4 * maxValueBytes
)

// anyPlaceholder also finds those that are misspelt or unfinished, so that they are refused and not sent.
var anyPlaceholder = regexp.MustCompile(`(?i)\$\{\s*e2b\.[^{}]*\}?`)

// Placeholder is what stands in a header rule for the secret with that name or reference.
func Placeholder(reference string) string { return placeholderStart + reference + "}" }

// HasRandomized reports whether text has a randomized placeholder, which is itself a credential.
func HasRandomized(text string) bool {
	return strings.Contains(strings.ToLower(text), placeholderStart+randomPrefix)
}

// Expand fills each placeholder in a header's value, for a request to host, and also returns the values that it used.
// unbound says whether secrets that are bound to no host may be used.
func (s *Secrets) Expand(
	ctx context.Context, project, host, text string, unbound bool,
) (filled string, values []string, err error) {
	return s.fill(ctx, project, host, text, unbound, func(bound hostname.Pattern) bool { return bound.Match(host) })
}

// Check says whether Expand would now succeed for every host of domain, which may be a wildcard.
func (s *Secrets) Check(ctx context.Context, project, domain, text string, unbound bool) error {
	pattern, err := hostname.Parse(domain)
	if err != nil {
		return apierr.New(apierr.Invalid, "%w", err)
	}
	_, _, err = s.fill(ctx, project, domain, text, unbound, func(bound hostname.Pattern) bool { return bound.Covers(pattern) })
	return err
}

// fill never looks into a value, so one secret cannot pull in another.
func (s *Secrets) fill(
	ctx context.Context, project, target, text string, unbound bool, matches func(hostname.Pattern) bool,
) (string, []string, error) {
	var filled strings.Builder
	var values []string
	done := 0
	for _, span := range anyPlaceholder.FindAllStringIndex(text, -1) {
		value, err := s.valueOf(ctx, project, target, text[span[0]:span[1]], unbound, matches)
		if err != nil {
			return "", nil, err
		}
		values = append(values, value)
		filled.WriteString(text[done:span[0]])
		filled.WriteString(value)
		done = span[1]
		if filled.Len() > maxFilledBytes {
			return "", nil, apierr.New(apierr.Invalid,
				"with its secrets filled in, the header is over the limit of %d bytes", maxFilledBytes)
		}
	}
	return filled.String() + text[done:], values, nil
}

func (s *Secrets) valueOf(
	ctx context.Context, project, target, placeholder string, unbound bool, matches func(hostname.Pattern) bool,
) (string, error) {
	if match := sealedPlaceholder.FindStringSubmatch(placeholder); match != nil {
		return s.unseal(project, match[1], matches)
	}
	secret, err := s.named(ctx, project, placeholder)
	switch {
	case err != nil:
		return "", err
	case len(secret.Hosts) == 0 && !unbound:
		return "", apierr.New(apierr.Forbidden, "secret %s is bound to no host, so only an admin's key may use it; "+
			"bind it with `cubby secret update %[1]s --host HOST`", secret.Name)
	case len(secret.Hosts) > 0 &&
		!slices.ContainsFunc(secret.Hosts, func(bound string) bool { return matches(hostname.Pattern(bound)) }):
		return "", apierr.New(apierr.Forbidden, "secret %s is bound to %s, and may not be sent to %.253s",
			secret.Name, strings.Join(secret.Hosts, ", "), target)
	}
	value, err := s.key.Open(ownerOf(secret), secret.Sealed)
	if err != nil {
		return "", apierr.New(apierr.Failed, "secret %s cannot be read: %w; update it", secret.Name, err)
	}
	return value, nil
}

// named finds the secret that a placeholder stands for.
func (s *Secrets) named(ctx context.Context, project, placeholder string) (model.Secret, error) {
	placeholder = strings.ToLower(placeholder)
	rest, started := strings.CutPrefix(placeholder, placeholderStart)
	reference, ended := strings.CutSuffix(rest, "}")
	switch {
	case strings.HasPrefix(placeholder, identityStart):
		return model.Secret{}, apierr.New(apierr.Invalid,
			"Cubby does not issue workload identity tokens: replace %.100s with a secret", placeholder)
	case !started || !ended || !secretName().MatchString(reference):
		return model.Secret{}, apierr.New(apierr.Invalid, "a placeholder is malformed: write it as %s", Placeholder("NAME"))
	}
	secret, err := s.store.SecretByReference(ctx, project, reference)
	if !errors.Is(err, db.ErrNotFound) {
		return secret, err
	}
	if strings.HasPrefix(reference, randomPrefix) {
		return secret, apierr.New(apierr.Invalid, "no secret has that randomized placeholder")
	}
	if other, err := s.store.Secret(ctx, project, reference); err == nil {
		return secret, apierr.New(apierr.Invalid,
			"secret %s has another placeholder, which `cubby secret info %[1]s` shows", other.Name)
	}
	return secret, apierr.New(apierr.Invalid, "there is no secret %q; `cubby secret create` makes one", reference)
}

// HasRandomized implements egress.Secrets.
func (*Secrets) HasRandomized(text string) bool { return HasRandomized(text) }
