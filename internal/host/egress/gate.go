package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/util/metrics"
	"cubby/internal/util/wait"
)

// maxFlows counts a sandbox's TCP connections, UDP conversations and unanswered lookups.
const maxFlows = 2048

// retryPause follows a failure of a gate's own socket, such as a want of descriptors.
const retryPause = 100 * time.Millisecond

// SandboxProxy is one machine's way out.
type SandboxProxy struct {
	*Gateway
	link    runtime.Link
	streams *net.TCPListener
	packets *net.UDPConn
	names   nameBook
	sent    sentCredentials
	tenancy atomic.Pointer[tenancy]
	// requests counts those that the gate itself is serving.
	requests atomic.Int32
	// ctx ends every flow when the gate closes.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	// mu guards the maps, and orders a flow's admission and a change of policy.
	mu    sync.Mutex
	flows map[*flow]struct{}
	// conversations holds the pairs of ends whose socket exists or is being made.
	conversations map[[2]netip.AddrPort]chan []byte
}

// tenancy is whose the machine is, and under what policy.
type tenancy struct {
	Owner
	*policy
	// sources is empty unless the sandbox has the host's.
	sources *sources
}

// flow is one connection or conversation.
type flow struct {
	// cut ends it.
	cut context.CancelFunc
	// admission is nil until it is admitted.
	admission *admission
}

// Open gives a machine its way out. Until then, nothing answers it.
func (g *Gateway) Open(wire runtime.Link, owner Owner, network model.Network) (*SandboxProxy, error) {
	gate := &SandboxProxy{Gateway: g, link: wire, flows: map[*flow]struct{}{}, conversations: map[[2]netip.AddrPort]chan []byte{}}
	if err := gate.Apply(owner, network); err != nil {
		return nil, err
	}
	err := wire.InGateway(func() (err error) {
		if gate.streams, gate.packets, err = listen(); err != nil {
			return err
		}
		if err = capture(); err != nil {
			gate.streams.Close()
			gate.packets.Close()
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("opening the sandbox's gateway: %w", err)
	}
	gate.ctx, gate.cancel = context.WithCancel(context.Background())
	gate.workers.Go(gate.acceptStreams)
	gate.workers.Go(gate.readPackets)
	return gate, nil
}

// Probe says whether the kernel can give a link a gate.
func Probe(wire runtime.Link) error { return wire.InGateway(capture) }

// Apply replaces the policy, and cuts the flows that the new one would not admit as they are.
func (g *SandboxProxy) Apply(owner Owner, network model.Network) error {
	compiled, err := compile(network)
	if err != nil {
		return err
	}
	next := &tenancy{Owner: owner, policy: compiled, sources: g.sourcesFor(network)}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tenancy.Store(next)
	for f := range g.flows {
		if f.admission != nil {
			g.review(f, next)
		}
	}
	return nil
}

// review needs mu.
func (g *SandboxProxy) review(f *flow, now *tenancy) bool {
	v := f.admission.rejudge(now)
	if !v.allowed {
		g.record(now, f.admission.attempt, deny("cut by a new policy: %s", v.reason))
		f.cut()
	}
	return v.allowed
}

// Cut ends the flows that there are, and allows new ones.
func (g *SandboxProxy) Cut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for f := range g.flows {
		f.cut()
	}
}

// Close cuts every flow, and returns once they have ended.
func (g *SandboxProxy) Close() {
	g.cancel()
	g.streams.Close()
	g.packets.Close()
	g.workers.Wait()
}

// start runs a flow, unless the sandbox has too many.
func (g *SandboxProxy) start(tried attempt, run func(context.Context, *flow)) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.flows) >= maxFlows {
		g.record(g.tenancy.Load(), tried, deny("the sandbox has %d connections open, which is the limit", maxFlows))
		return false
	}
	ctx, cut := context.WithCancel(g.ctx)
	f := &flow{cut: cut}
	g.flows[f] = struct{}{}
	g.workers.Go(func() {
		run(ctx, f)
		cut()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.flows, f)
	})
	return true
}

// enter judges an attempt and records that. From then on a new policy can cut the flow.
func (g *SandboxProxy) enter(ctx context.Context, f *flow, tried attempt) (*admission, verdict) {
	judgedBy := g.tenancy.Load()
	admitted, v := g.admit(ctx, judgedBy, tried)
	g.record(judgedBy, tried, v)
	if !v.allowed {
		return nil, v
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	f.admission = admitted
	// The policy may have changed during a lookup.
	if now := g.tenancy.Load(); now != judgedBy && !g.review(f, now) {
		return nil, deny("the policy has changed")
	}
	return admitted, v
}

func (g *SandboxProxy) record(t *tenancy, tried attempt, v verdict) {
	if t.Sandbox == "" {
		return
	}
	if !v.allowed {
		metrics.EgressDenied(tried.protocol)
	}
	key := model.DecisionKey{Protocol: tried.protocol, Host: tried.name, Allowed: v.allowed, Reason: v.reason}
	if tried.to.IsValid() {
		key.Address = tried.to.String()
	}
	if names := g.names.of(tried.to.Addr()); key.Host == "" && len(names) > 0 {
		key.Host = names[0]
	}
	g.decisions.add(t.Owner, key)
}

// pause waits after a failure, and says whether the gate is still open.
func (g *SandboxProxy) pause() bool { return wait.For(g.ctx, retryPause) == nil }
