package server

import (
	"github.com/spf13/pflag"

	"cubby/internal/host/egress"
)

// NetworkConfig is the part of the settings that is about what sandboxes may reach.
type NetworkConfig struct {
	egress.Options
	HostSources bool
}

func (c *NetworkConfig) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&c.Opened, "allow-egress", c.Opened,
		"a private range that sandboxes, image pulls and webhooks may reach; may be repeated")
	flags.StringSliceVar(&c.DNS, "dns", c.DNS, "a name server to ask for sandboxes, in place of the host's; may be repeated")
	flags.StringArrayVar(&c.CAFiles, "ca-cert", c.CAFiles,
		"a PEM file of CAs that the server and its sandboxes trust; may be repeated")
	flags.BoolVar(&c.HostSources, "host-sources", c.HostSources,
		"give every sandbox and build the package sources and CAs of the host's apt, pip and npm")
}

func (s *Server) startGateway() error {
	dialer, err := egress.NewDialer(s.config.Network.Options)
	if err != nil {
		return err
	}
	s.gateway, err = egress.Start(egress.Config{
		Store:       s.store,
		Dialer:      dialer,
		Secrets:     s.secrets,
		ServerKey:   s.serverKey,
		HostSources: s.config.Network.HostSources,
	})
	if err == nil {
		s.onClose(s.gateway.Close)
	}
	return err
}
