package mcp

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/util/hostname"
)

const (
	defaultGitHost = "github.com"
	// gitUser is the name that GitHub wants beside a token. Most hosts take any.
	gitUser      = "x-access-token"
	secretPrefix = "mcp-git-"
	// The prefixes of the Authorization values that grantGit sets.
	secretHeader = "Basic ${e2b.secrets." + secretPrefix
	sealedHeader = "Basic ${e2b.sealed."
)

// GitAccess is a credential for one git host, which the gateway adds to a sandbox's requests. The zero value grants no access.
type GitAccess struct {
	host string
	// login is the value of Basic authentication.
	login string
}

// NewGitAccess takes a token, or USER:TOKEN, for a host, which is GitHub if empty.
func NewGitAccess(token, host string) (GitAccess, error) {
	given := cmp.Or(strings.TrimSpace(host), defaultGitHost)
	host, valid := hostname.Clean(strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(given), "https://"), "/"))
	if !valid {
		return GitAccess{}, fmt.Errorf("the git host %.100q is not a name like %s", given, defaultGitHost)
	}
	token = strings.TrimSpace(token)
	if token == "" {
		return GitAccess{}, nil
	}
	if !strings.Contains(token, ":") {
		token = gitUser + ":" + token
	}
	return GitAccess{host, base64.StdEncoding.EncodeToString([]byte(token))}, nil
}

var errNoGitToken = errors.New("no git token is set (GITHUB_TOKEN for cubby mcp, or the " + GitTokenHeader + " header)")

// gitAuth grants a sandbox the caller's git access, and returns the outcome as text.
func (c caller) gitAuth(ctx context.Context, info rest.SandboxDetail, isNew bool) string {
	if err := c.grantGit(ctx, info, isNew); err != nil {
		return "not configured: " + err.Error()
	}
	return "configured"
}

// grantGit sets the sandbox's header rule for the git host, and keeps its other settings.
func (c caller) grantGit(ctx context.Context, info rest.SandboxDetail, isNew bool) error {
	if c.git.login == "" {
		return errNoGitToken
	}
	header, err := c.gitHeader(ctx)
	if err != nil {
		return err
	}
	network := cmp.Or(info.Network, &rest.Network{})
	rules := map[string][]rest.NetworkRule{}
	maps.Copy(rules, network.Rules)
	for _, rule := range rules[c.git.host] {
		switch old := rule.Transform.Headers["Authorization"]; {
		case old == header:
			return nil
		case len(rule.Transform.Headers) > 1 || !strings.HasPrefix(old, secretHeader) && !strings.HasPrefix(old, sealedHeader):
			return fmt.Errorf("the sandbox has its own rule for %s", c.git.host)
		}
	}
	headers := map[string]string{"Authorization": header}
	rules[c.git.host] = []rest.NetworkRule{{Transform: rest.NetworkTransform{Headers: headers}}}
	// An update replaces everything, and the API never shows a proxy's password or some headers.
	if !isNew && (network.EgressProxy != nil || len(rules) > 1) {
		return errors.New("the sandbox has its own proxy or header rules, which an update would lose")
	}
	return c.api.SetNetwork(ctx, info.SandboxID, rest.NetworkUpdate{
		AllowInternetAccess: info.AllowInternetAccess, AllowOut: network.AllowOut, DenyOut: network.DenyOut,
		DNSServers: network.DNSServers, Rules: rules,
	})
}

// gitHeader stores the login as a secret that is bound to the host, and returns a header value that refers to it.
func (c caller) gitHeader(ctx context.Context) (string, error) {
	// Each token has its own secret. The name is a keyed hash, so it cannot be used to test guesses at the token.
	digest := hmac.New(sha256.New, []byte(c.api.Key()))
	digest.Write([]byte(c.git.host + " " + c.git.login))
	suffix := fmt.Sprintf("%.12x", digest.Sum(nil))
	secret := rest.NewSecret{Name: secretPrefix + suffix, Value: c.git.login, Hosts: []string{c.git.host}}
	_, err := c.api.CreateSecret(ctx, secret)
	switch client.Status(err) {
	case http.StatusForbidden: // Only an admin's key stores secrets.
		placeholder, err := c.api.Seal(ctx, c.git.host, c.git.login)
		return "Basic " + placeholder, err
	case http.StatusConflict:
		err = nil
	}
	return secretHeader + suffix + "}", err
}

// withGitAccess is inSandbox for a tool that talks to a remote. A public remote needs no token, so a failure to grant
// access is reported only if the tool fails too.
func withGitAccess[In sandboxInput, Out any](run sandboxFunc[In, Out]) toolFunc[In, Out] {
	return func(c caller, ctx context.Context, in In) (out Out, err error) {
		info, err := c.running(ctx, in.id())
		if err != nil {
			return out, err
		}
		grantErr := c.grantGit(ctx, info, false)
		out, err = run(ctx, c.api.Sandbox(info.SandboxID, info.EnvdAccessToken), in)
		if err != nil && grantErr != nil {
			err = fmt.Errorf("%w\nIf the remote needs a login: %v", err, grantErr)
		}
		return out, err
	}
}
