package machine

import (
	"time"

	"cubby/internal/host/egress"
	"cubby/internal/host/runtime"
	"cubby/internal/model"
)

// Gateway carries machines' outbound traffic.
type Gateway interface {
	Open(link runtime.Link, owner egress.Owner, network model.Network) (Proxy, error)
	GuestConfig(network model.Network) egress.GuestConfig
}

// Proxy applies one machine's network policy.
type Proxy interface {
	Apply(owner egress.Owner, network model.Network) error
	// LastTraffic is now while a connection is open, and otherwise when the last one ended.
	LastTraffic() time.Time
	// Cut ends the open connections, and allows new ones.
	Cut()
	Close()
}

type EgressGateway struct{ *egress.Gateway }

func (g EgressGateway) Open(link runtime.Link, owner egress.Owner, network model.Network) (Proxy, error) {
	return g.Gateway.Open(link, owner, network)
}

// AttachNetwork puts the machine under a record's network policy, in place of any that it had.
func (m *Machine) AttachNetwork(record model.Sandbox) error {
	owner := egress.Owner{Project: record.Project, Sandbox: record.ID}
	if proxy := m.proxy.Load(); proxy != nil {
		return (*proxy).Apply(owner, record.Settings.Network)
	}
	proxy, err := m.host.config.Gateway.Open(m.Link(), owner, record.Settings.Network)
	if err == nil {
		m.proxy.Store(&proxy)
	}
	return err
}

// HasNetwork reports whether the machine is attached to the gateway.
func (m *Machine) HasNetwork() bool { return m.proxy.Load() != nil }

// LastTraffic is when the machine last had an outbound connection, or zero.
func (m *Machine) LastTraffic() time.Time {
	if proxy := m.proxy.Load(); proxy != nil {
		return (*proxy).LastTraffic()
	}
	return time.Time{}
}

// DetachNetwork leaves the machine with no way out.
func (m *Machine) DetachNetwork() {
	if proxy := m.proxy.Swap(nil); proxy != nil {
		(*proxy).Close()
	}
}

// Isolate closes the machine's connections in both directions, and refuses new ones until Reopen.
func (m *Machine) Isolate() {
	m.Link().SetShut(true)
	m.DetachNetwork()
	m.staleConnections = true
}

// Reopen lets the host reach an isolated machine again. Init then gives it a network.
func (m *Machine) Reopen() { m.Link().SetShut(false) }

func (m *Machine) cutConnections() {
	m.Link().Cut()
	if proxy := m.proxy.Load(); proxy != nil {
		(*proxy).Cut()
	}
}
