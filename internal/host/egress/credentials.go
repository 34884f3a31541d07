package egress

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	// A shorter text turns up by chance, and masking it would damage downloads.
	shortestSecret  = 6
	shortestLiteral = 8
	maxTokens       = 8
	// maxRemembered bounds the credentials that a proxy remembers having sent.
	maxRemembered = 128
)

var (
	credentialHeader = regexp.MustCompile(`(?i)(auth|authorization|authentication|cookie|credentials?|` +
		`key|password|secret|session|signature|token)$`)
	harmlessHeader = regexp.MustCompile(`(?i)^(accept|content-|origin$|referer$|user-agent$)|` +
		`-(id|version|beta|organization|project)$`)
	authScheme = regexp.MustCompile(`(?i)^(basic|bearer|token|apikey|api-key|bot|key) +`)
	// No escaping changes these characters.
	longWord = regexp.MustCompile(`[A-Za-z0-9_.-]{16,}`)
)

// credentialsIn returns the parts of a header that must be masked in
// responses. The header's value has these secrets filled in.
func credentialsIn(name, value string, secrets []string) (found []string) {
	shortest := shortestLiteral
	switch {
	case len(secrets) > 0:
		shortest = shortestSecret
	case credentialHeader.MatchString(name):
		secrets = []string{value}
	case harmlessHeader.MatchString(name):
		return nil
	}
	for _, secret := range secrets {
		if secret = withoutScheme(secret); len(secret) < shortest {
			secret = strings.TrimSpace(value)
		}
		found = append(found, secret)
	}
	found = append(found, tokensIn(value)...)
	if scheme, encoded, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
		if login, err := base64.StdEncoding.DecodeString(encoded); err == nil {
			found = append(append(found, string(login), secretOf(string(login))), tokensIn(string(login))...)
		}
	}
	return slices.DeleteFunc(found, func(text string) bool { return len(text) < shortest })
}

// secretOf returns a login's password, or its user name if the password is only a placeholder.
func secretOf(login string) string {
	user, password, _ := strings.Cut(login, ":")
	if len(password) <= 1 || password == "x-oauth-basic" || password == "api_token" {
		return user
	}
	return password
}

func withoutScheme(value string) string {
	return authScheme.ReplaceAllString(strings.TrimSpace(value), "")
}

// tokensIn returns the words that look random: long, with both letters and digits.
func tokensIn(text string) []string {
	return slices.DeleteFunc(longWord.FindAllString(text, maxTokens), func(word string) bool {
		return !strings.ContainsAny(word, "0123456789") || strings.ToLower(word) == strings.ToUpper(word)
	})
}

// sentCredentials remembers what each host was sent, which its log may show after a secret or a rule has
// changed. No host's responses are searched for another host's credentials, or it could test guesses at them.
type sentCredentials struct {
	mu sync.Mutex
	// recent has the latest last.
	recent []sentCredential
}

type sentCredential struct{ host, text string }

// with records a host's current credentials, and returns them together with its earlier ones.
func (s *sentCredentials) with(host string, present []string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recent = slices.DeleteFunc(s.recent, func(sent sentCredential) bool {
		return sent.host == host && slices.Contains(present, sent.text)
	})
	present = slices.Compact(slices.Sorted(slices.Values(present)))
	all := slices.Clone(present)
	for _, sent := range s.recent {
		if sent.host == host {
			all = append(all, sent.text)
		}
	}
	for _, text := range present {
		s.recent = append(s.recent, sentCredential{host, text})
	}
	s.recent = slices.Delete(s.recent, 0, max(0, len(s.recent)-maxRemembered))
	return all
}
