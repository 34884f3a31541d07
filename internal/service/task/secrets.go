package task

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"cubby/internal/host/egress"
	"cubby/internal/proto/rest"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/apierr"
	"cubby/internal/util/hostname"
)

const maxSecrets = 100

// secretHeaders turns a task's secrets into the header rules of its sandbox.
func (s *Service) secretHeaders(
	ctx context.Context, caller project.Caller, profileName string, asked []rest.TaskSecret,
) (map[hostname.Pattern]map[string]string, error) {
	if len(asked) == 0 {
		return nil, nil
	}
	if len(asked) > maxSecrets {
		return nil, apierr.New(apierr.Invalid, "secrets may have %d entries at most", maxSecrets)
	}
	chosen, err := s.Profiles.Choose(caller, profileName)
	if err != nil {
		return nil, err
	}
	rules := map[hostname.Pattern]map[string]string{}
	for _, use := range asked {
		// Check before the lookup, whose errors would reveal secrets that the caller may not use.
		if chosen != nil && !chosen.Secrets.Has(strings.ToLower(use.Name)) {
			return nil, policy.Forbid("the profile %s does not list the secret %.100s", chosen.Name, use.Name)
		}
		secret, err := s.Secrets.Get(ctx, caller.Project, use.Name)
		if apierr.Is(err, apierr.NotFound) {
			err = apierr.New(apierr.Invalid, "%w", err)
		}
		if err != nil {
			return nil, err
		}
		hosts := use.Hosts
		if len(hosts) == 0 {
			hosts = secret.Hosts
		}
		if len(hosts) == 0 {
			return nil, apierr.New(apierr.Invalid, "secret %s is bound to no host, so say which hosts it is for", secret.Name)
		}
		header, prefix := http.CanonicalHeaderKey(use.Header), use.Prefix
		if header == "" {
			header, prefix = "Authorization", cmp.Or(prefix, "Bearer ")
		}
		for _, host := range hosts {
			pattern, err := hostname.Parse(host)
			if err != nil {
				return nil, apierr.New(apierr.Invalid, "secret %s: %w", secret.Name, err)
			}
			if rules[pattern] == nil {
				rules[pattern] = map[string]string{}
			}
			if rules[pattern][header] != "" {
				return nil, apierr.New(apierr.Invalid, "secrets sets the header %.100s twice for %s", header, pattern)
			}
			rules[pattern][header] = prefix + project.Placeholder(secret.Reference)
		}
	}
	return rules, nil
}

// checkSecrets rejects now the headers that the gateway would reject later.
func (s *Service) checkSecrets(ctx context.Context, request sandbox.CreateRequest) error {
	network := request.Settings.Network
	if err := egress.Check(network.Egress); err != nil {
		return err
	}
	for pattern, headers := range network.Rules {
		for _, value := range headers {
			if err := s.Secrets.Check(ctx, request.Project, string(pattern), value, network.UnboundSecrets); err != nil {
				return err
			}
		}
	}
	return nil
}
