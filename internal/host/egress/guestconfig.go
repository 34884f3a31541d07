package egress

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
)

// GuestConfig is what programs in a sandbox need to work with its network. It is
// written to agentapi.NetworkDir, so none of it ends up in a template or a diff.
type GuestConfig struct {
	Env map[string]string
	// Certificates are trusted on top of the image's own.
	Certificates []byte
	Files        map[string]string
}

// GuestConfig returns an empty config for most sandboxes, whose programs then have no extra files to read.
func (g *Gateway) GuestConfig(network model.Network) GuestConfig {
	sources := g.sourcesFor(network)
	certificates := slices.Concat(g.Dialer.certificates, sources.certificates)
	if len(network.Rules)+len(sources.logins) > 0 {
		certificates = append(certificates, g.authority.pem...)
	}
	if len(certificates) == 0 && sources == noSources {
		return GuestConfig{}
	}
	c := GuestConfig{
		Certificates: certificates, Files: map[string]string{},
		Env: map[string]string{"NODE_EXTRA_CA_CERTS": agentapi.ExtraCAPath},
	}
	for _, variable := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO"} {
		c.Env[variable] = agentapi.CABundlePath
	}
	c.addFile("APT_CONFIG", "apt.conf", fmt.Sprintf("Acquire::https::CAInfo %q;\n", agentapi.CABundlePath))
	c.addFile("PIP_CONFIG_FILE", "pip.conf", fmt.Sprintf("[global]\ncert = %s\n%s", agentapi.CABundlePath, sources.pip))
	if sources.npm != "" {
		c.addFile("NPM_CONFIG_GLOBALCONFIG", "npmrc", sources.npm)
	}
	return c
}

// Over merges the config's variables with an image's. The image's win, except
// where they name the system's CA bundle, which the config's bundle includes.
func (c GuestConfig) Over(image map[string]string) map[string]string {
	env := map[string]string{}
	maps.Copy(env, image)
	for name, value := range c.Env {
		if own, set := env[name]; !set {
			env[name] = value
		} else if own == systemRoots {
			env[name] = agentapi.CABundlePath
		}
	}
	return env
}

func (c GuestConfig) addFile(variable, name, content string) {
	c.Env[variable], c.Files[name] = path.Join(agentapi.NetworkDir, name), content
}
