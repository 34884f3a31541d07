package httpapi

import (
	"cmp"
	"maps"
	"strings"

	"golang.org/x/net/http/httpguts"

	"cubby/internal/host/egress"
	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/util/hostname"
)

const (
	maxHTTPSPorts = 1000
	maxMaskBytes  = 260
)

// readNetwork checks the network fields of a create.
func (s *Services) readNetwork(c *call, body rest.NewSandbox) (model.Network, error) {
	asked := *cmp.Or(body.Network, &rest.Network{})
	outward, err := s.readEgress(c, rest.NetworkUpdate{
		AllowInternetAccess: body.AllowInternetAccess,
		AllowOut:            asked.AllowOut,
		DenyOut:             asked.DenyOut,
		DNSServers:          asked.DNSServers,
		EgressProxy:         asked.EgressProxy,
		Rules:               asked.Rules,
	})
	return model.Network{
		Egress:             outward,
		PrivateTraffic:     isFalse(asked.AllowPublicTraffic),
		HideLocalhostPorts: isFalse(asked.ExposeLocalhostPorts),
		MaskRequestHost:    asked.MaskRequestHost,
		HTTPSPorts:         asked.HTTPSPorts,
	}, cmp.Or(err, checkIngress(asked))
}

func checkIngress(asked rest.Network) error {
	mask := asked.MaskRequestHost
	if len(mask) > maxMaskBytes || !httpguts.ValidHostHeader(strings.ReplaceAll(mask, "${PORT}", "1")) {
		return invalid("network: maskRequestHost is %.100q, and must be a host such as localhost:${PORT}", mask)
	}
	if len(asked.HTTPSPorts) > maxHTTPSPorts {
		return invalid("network: httpsPorts may have %d entries at most", maxHTTPSPorts)
	}
	for _, port := range asked.HTTPSPorts {
		if port < 1 || port > 65535 || agentapi.OwnsPort(port) {
			return invalid("network: httpsPorts has %d, which is no port or one of the sandbox's agent", port)
		}
	}
	return nil
}

func (s *Services) readEgress(c *call, asked rest.NetworkUpdate) (settings model.Egress, err error) {
	settings = model.Egress{
		Offline:        isFalse(asked.AllowInternetAccess),
		AllowOut:       asked.AllowOut,
		DenyOut:        asked.DenyOut,
		DNSServers:     asked.DNSServers,
		UnboundSecrets: c.caller.Admin && len(asked.Rules) > 0,
	}
	if settings.Rules, err = readRules(asked.Rules); err != nil {
		return settings, err
	}
	if settings.Proxy, err = s.readProxy(asked.EgressProxy); err != nil {
		return settings, err
	}
	if err := egress.Check(settings); err != nil {
		return settings, err
	}
	if settings.Proxy.Address != "" {
		if err := s.Gateway.Dialer.Check(c.Context(), settings.Proxy.Address); err != nil {
			return settings, invalid("network: egressProxy: %w", err)
		}
	}
	for pattern, headers := range settings.Rules {
		for _, text := range headers {
			if err := s.Secrets.Check(c.Context(), c.project(), string(pattern), text, settings.UnboundSecrets); err != nil {
				return settings, err
			}
		}
	}
	return settings, nil
}

func readRules(asked map[string][]rest.NetworkRule) (map[hostname.Pattern]map[string]string, error) {
	if len(asked) == 0 {
		return nil, nil
	}
	rules := map[hostname.Pattern]map[string]string{}
	for host, list := range asked {
		pattern, err := hostname.Parse(host)
		if err != nil {
			return nil, invalid("network: rules: %w", err)
		}
		if rules[pattern] != nil || len(list) > 1 {
			return nil, invalid("network: %s has more than one rule; put its headers in one", pattern)
		}
		rules[pattern] = map[string]string{}
		for _, rule := range list {
			for name, value := range rule.Transform.Headers {
				rules[pattern][name] = strings.Trim(value, " \t")
			}
		}
	}
	return rules, nil
}

func (s *Services) readProxy(asked *rest.EgressProxy) (model.Proxy, error) {
	if asked == nil {
		return model.Proxy{}, nil
	}
	if asked.Address == "" || len(asked.Password) > egress.MaxProxyLoginBytes {
		return model.Proxy{}, invalid(
			"network: egressProxy needs an address, and its password may have %d bytes at most", egress.MaxProxyLoginBytes)
	}
	secure := cmp.Or(asked.TLS, &rest.EgressProxyTLS{})
	proxy := model.Proxy{
		Address: asked.Address, Username: asked.Username, TLS: secure.Enabled, ServerName: secure.ServerName,
		CACert: secure.CaCert,
	}
	if asked.Password != "" {
		proxy.SealedPassword = s.Secrets.Seal(asked.Password)
	}
	return proxy, nil
}

func describeNetwork(network model.Network) *rest.Network {
	shown := &rest.Network{
		AllowOut:             network.AllowOut,
		DenyOut:              network.DenyOut,
		DNSServers:           network.DNSServers,
		AllowPublicTraffic:   new(!network.PrivateTraffic),
		ExposeLocalhostPorts: new(!network.HideLocalhostPorts),
		MaskRequestHost:      network.MaskRequestHost,
		HTTPSPorts:           network.HTTPSPorts,
		Rules:                map[string][]rest.NetworkRule{},
	}
	for pattern, headers := range network.Rules {
		headers = maps.Clone(headers)
		// A randomized placeholder is a credential: whoever knows it may use the secret.
		maps.DeleteFunc(headers, func(_, text string) bool { return project.HasRandomized(text) })
		shown.Rules[string(pattern)] = []rest.NetworkRule{{Transform: rest.NetworkTransform{Headers: headers}}}
	}
	if proxy := network.Proxy; proxy.Address != "" {
		shown.EgressProxy = &rest.EgressProxy{Address: proxy.Address, Username: proxy.Username}
		if proxy.TLS {
			shown.EgressProxy.TLS = &rest.EgressProxyTLS{Enabled: true, ServerName: proxy.ServerName}
		}
	}
	return shown
}
