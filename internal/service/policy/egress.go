package policy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"cubby/internal/host/egress"
	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/util/hostname"
)

const everywhere = "0.0.0.0/0"

// OpenPackageSources lets the profiles that have the host's package sources reach those hosts.
func (s Set) OpenPackageSources(hosts func() []string) {
	for _, each := range s {
		if each.PackageSources && !each.Internet {
			each.sourceHosts = hosts
		}
	}
}

// Allowed returns what the profile may reach when it has no internet access.
func (p *Profile) Allowed() []string {
	if p.sourceHosts == nil {
		return p.AllowOut
	}
	return slices.Concat(p.AllowOut, p.sourceHosts())
}

// narrowEgress returns settings that allow only what both the profile and the request allow.
func (p *Profile) narrowEgress(asked model.Egress) (model.Egress, error) {
	if err := p.addHeaders(&asked); err != nil {
		return asked, err
	}
	if p.Internet && len(p.DenyOut) == 0 {
		return asked, nil
	}
	// Either would carry traffic to a place of the caller's choice.
	if asked.Proxy.Address != "" || len(asked.DNSServers) > 0 {
		return asked, Forbid("the profile %s limits the network, so it allows no egressProxy and no dnsServers", p.Name)
	}
	allowed := p.Allowed()
	if err := p.checkAllowOut(allowed, asked.AllowOut); err != nil {
		return asked, err
	}
	deniesAll := addressesIn(asked.DenyOut).ContainsPrefix(netip.MustParsePrefix(everywhere))
	switch {
	case p.Internet:
		asked.DenyOut = slices.Compact(slices.Sorted(slices.Values(slices.Concat(asked.DenyOut, p.DenyOut))))
	case asked.Offline || len(asked.AllowOut) > 0 || len(allowed) == 0 || deniesAll:
		asked.Offline = true
	case len(asked.DenyOut) > 0:
		// What is allowed wins over what is denied, so the request would have no effect.
		return asked, Forbid("the profile %s is a list of what is allowed; narrow it with allowOut, not denyOut", p.Name)
	default:
		asked.Offline, asked.AllowOut = true, allowed
	}
	return asked, nil
}

// checkAllowOut refuses an entry of allowOut that opens more than the profile does.
func (p *Profile) checkAllowOut(open, entries []string) error {
	allowed, denied := addressesIn(open), addressesIn(p.DenyOut)
	var names []hostname.Pattern
	for _, own := range open {
		if pattern, err := hostname.Parse(own); err == nil {
			names = append(names, pattern)
		}
	}
	for _, entry := range entries {
		var within bool
		if prefix, err := egress.ParseRange(entry); err == nil {
			within = allowed.ContainsPrefix(prefix) || p.Internet && !denied.OverlapsPrefix(prefix)
		} else if pattern, err := hostname.Parse(entry); err == nil {
			// A name that is not listed could lead to a denied address.
			within = slices.ContainsFunc(names, func(own hostname.Pattern) bool { return own.Covers(pattern) })
		}
		if !within {
			return Forbid("the profile %s does not allow %.260s in allowOut", p.Name, entry)
		}
	}
	return nil
}

// addressesIn leaves out the entries that are names.
func addressesIn(entries []string) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, entry := range entries {
		if prefix, err := egress.ParseRange(entry); err == nil {
			builder.AddPrefix(prefix)
		}
	}
	set, _ := builder.IPSet() // Only an invalid prefix is an error.
	return set
}

// addHeaders checks the secrets in a request's rules, and adds the profile's own rules.
func (p *Profile) addHeaders(asked *model.Egress) error {
	usesSecrets := false
	for host, headers := range asked.Rules {
		if own, has := p.Headers[host]; has {
			if !maps.Equal(own, headers) {
				return Forbid("the profile %s has its own rule for %s", p.Name, host)
			}
			continue
		}
		for name, value := range headers {
			value = project.WithoutSealed(value) // Those are the caller's own.
			usesSecrets = usesSecrets || strings.Contains(value, "${")
			if !p.allowsSecretsIn(value) {
				return Forbid("the header %s for %s uses a secret that the profile %s does not list", name, host, p.Name)
			}
		}
	}
	if len(p.Headers) == 0 {
		return nil
	}
	rules := maps.Clone(p.Headers)
	maps.Copy(rules, asked.Rules)
	// The permission covers every rule of a sandbox, so the profile's must not lend it to the caller's.
	asked.Rules, asked.UnboundSecrets = rules, asked.UnboundSecrets || !usesSecrets
	return nil
}

func (p *Profile) allowsSecretsIn(value string) bool {
	value = strings.ToLower(value)
	for _, name := range p.Secrets {
		value = strings.ReplaceAll(value, project.Placeholder(name), "-")
	}
	return p.Secrets.Has(anyName) || !strings.Contains(value, "${")
}
