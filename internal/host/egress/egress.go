// Package egress is the gateway for outbound traffic. Everything that a sandbox sends ends at a socket
// of the server, which checks it against the sandbox's policy and then makes the connection itself.
package egress

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"

	"cubby/internal/model"
	"cubby/internal/storage/db"
)

// Secrets gives the gateway the secret values that it injects into requests.
type Secrets interface {
	// Expand fills in the placeholders of a header's value for a request to
	// host, and also returns the values that it used.
	Expand(ctx context.Context, project, host, text string, unbound bool) (filled string, values []string, err error)
	// HasRandomized reports whether text has a randomized placeholder, which is itself a credential.
	HasRandomized(text string) bool
	Unseal(sealed string) (string, error)
}

type Config struct {
	Store   *db.Store
	Dialer  *Dialer
	Secrets Secrets
	// ServerKey is the seed of the CA, which therefore needs no storing.
	ServerKey string
	// HostSources gives every sandbox the host's package sources and CAs.
	HostSources bool
}

// Gateway holds what every SandboxProxy shares.
type Gateway struct {
	Config
	authority *authority
	decisions *decisionLog
	// sources queries the host's package managers at first use, which takes a moment.
	sources func() *sources
	service atomic.Pointer[http.Handler]
}

// Start returns a gateway, which must be closed after its proxies.
func Start(config Config) (*Gateway, error) {
	authority, err := newAuthority(config.ServerKey)
	if err != nil {
		return nil, err
	}
	g := &Gateway{
		Config: config, authority: authority,
		decisions: &decisionLog{store: config.Store}, sources: sync.OnceValue(findSources),
	}
	if config.HostSources {
		go g.sources()
	}
	return g, nil
}

// Close stores the last decisions.
func (g *Gateway) Close() error { return g.decisions.flush(context.Background()) }

// Owner is the sandbox that a proxy serves. A template build's machine has no Sandbox.
type Owner struct{ Project, Sandbox string }

type ownerKey struct{}

// Offer serves a handler to all sandboxes, at port 80 of the gateway's address
// and whatever their policy. The handler identifies its caller with OwnerIn.
func (g *Gateway) Offer(handler http.Handler) { g.service.Store(&handler) }

// OwnerIn returns the sandbox that sent a request to the offered handler.
func OwnerIn(ctx context.Context) (Owner, bool) {
	owner, found := ctx.Value(ownerKey{}).(Owner)
	return owner, found
}

// Decisions lists what a sandbox tried to reach, latest last.
func (g *Gateway) Decisions(ctx context.Context, owner Owner) ([]model.Decision, error) {
	if err := g.decisions.flush(ctx); err != nil {
		return nil, err
	}
	return g.Store.Decisions(ctx, owner.Project, owner.Sandbox)
}
