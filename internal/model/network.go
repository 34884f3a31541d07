package model

import (
	"time"

	"cubby/internal/util/hostname"
)

// DecisionKey is what a sandbox tried to reach, and what the gateway decided.
type DecisionKey struct {
	Protocol, Host, Address string
	Allowed                 bool
	Reason                  string
}

// Decision counts identical decisions of the gateway.
type Decision struct {
	Project, SandboxID string
	DecisionKey
	Count           int64
	FirstAt, LastAt time.Time
}

// Network is what a sandbox may reach, and how it is reached. The zero value
// is the public internet, and ports that anyone with the address may call.
type Network struct {
	Egress
	// HostSources lets the sandbox use the host's package sources and CAs.
	HostSources bool `json:"hostSources,omitempty"`

	// PrivateTraffic demands the traffic token on the sandbox's own ports.
	PrivateTraffic     bool   `json:"privateTraffic,omitempty"`
	HideLocalhostPorts bool   `json:"hideLocalhostPorts,omitempty"`
	MaskRequestHost    string `json:"maskRequestHost,omitempty"`
	HTTPSPorts         []int  `json:"httpsPorts,omitempty"`
}

// Egress is the part of a Network that can be replaced while the sandbox runs.
type Egress struct {
	// Offline is the same as denying every address.
	Offline bool `json:"offline,omitempty"`
	// AllowOut holds addresses, ranges and name patterns, and wins over DenyOut.
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
	// DNSServers are opened when AllowOut holds a name. Nil differs from empty.
	DNSServers []string `json:"dnsServers,omitzero"`
	// Rules maps hosts to the headers to set on HTTPS requests. Their secrets are still placeholders.
	Rules map[hostname.Pattern]map[string]string `json:"rules,omitempty"`
	Proxy Proxy                                  `json:"proxy,omitzero"`
	// UnboundSecrets lets the rules use secrets that are bound to no host.
	UnboundSecrets bool `json:"unboundSecrets,omitempty"`
}

// Proxy is a SOCKS5 server that carries a sandbox's connections.
type Proxy struct {
	Address        string `json:"address"`
	Username       string `json:"username,omitempty"`
	SealedPassword string `json:"sealedPassword,omitempty"`
	TLS            bool   `json:"tls,omitempty"`
	ServerName     string `json:"serverName,omitempty"`
	// CACert replaces the server's roots.
	CACert string `json:"caCert,omitempty"`
}
