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

// maxFlows bounds a sandbox's TCP connections, UDP flows and pending DNS lookups together.
const maxFlows = 2048

// socketRetryDelay follows an error on one of the proxy's own sockets, such as a lack of descriptors.
const socketRetryDelay = 100 * time.Millisecond

// SandboxProxy is the transparent proxy for one machine's outbound traffic.
type SandboxProxy struct {
	*Gateway
	link    runtime.Link
	tcp     *net.TCPListener
	udp     *net.UDPConn
	names   nameCache
	sent    sentCredentials
	binding atomic.Pointer[policyBinding]
	// requests counts the HTTP requests that the proxy is serving.
	requests atomic.Int32
	// ctx ends every flow when the proxy closes.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	// mu guards the fields below, and orders a flow's admission and a change of policy.
	mu          sync.Mutex
	flows       map[*flow]struct{}
	lastFlowEnd time.Time
	// udpFlows holds the pairs of endpoints whose socket exists or is being created.
	udpFlows map[[2]netip.AddrPort]chan []byte
}

// policyBinding is the machine's current owner and policy.
type policyBinding struct {
	Owner
	*policy
	// sources is empty unless the sandbox has the host's.
	sources *sources
}

// flow is one TCP connection, UDP flow or DNS lookup.
type flow struct {
	// cut ends the flow.
	cut context.CancelFunc
	// admission is nil until the flow is admitted.
	admission *admission
}

// Open starts a machine's proxy. Until then, the machine's packets get no reply.
func (g *Gateway) Open(link runtime.Link, owner Owner, network model.Network) (*SandboxProxy, error) {
	p := &SandboxProxy{Gateway: g, link: link, flows: map[*flow]struct{}{}, udpFlows: map[[2]netip.AddrPort]chan []byte{}}
	if err := p.Apply(owner, network); err != nil {
		return nil, err
	}
	err := link.InGateway(func() (err error) {
		if p.tcp, p.udp, err = listen(); err != nil {
			return err
		}
		if err = capture(); err != nil {
			p.tcp.Close()
			p.udp.Close()
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("opening the sandbox's gateway: %w", err)
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.workers.Go(p.acceptStreams)
	p.workers.Go(p.readPackets)
	return p, nil
}

// Probe checks that the kernel can capture a link's traffic.
func Probe(link runtime.Link) error { return link.InGateway(capture) }

// Apply replaces the policy, and cuts the flows that the new one would not admit as they are.
func (p *SandboxProxy) Apply(owner Owner, network model.Network) error {
	compiled, err := compile(network)
	if err != nil {
		return err
	}
	next := &policyBinding{Owner: owner, policy: compiled, sources: p.sourcesFor(network)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.binding.Store(next)
	for f := range p.flows {
		if f.admission != nil {
			p.reevaluateLocked(f, next)
		}
	}
	return nil
}

// reevaluateLocked cuts the flow unless the current policy allows it, and reports whether it does.
func (p *SandboxProxy) reevaluateLocked(f *flow, now *policyBinding) bool {
	v := f.admission.reevaluate(now)
	if !v.allowed {
		p.record(now, f.admission.attempt, deny("cut by a new policy: %s", v.reason))
		f.cut()
	}
	return v.allowed
}

// LastTraffic is now while a flow is open, and otherwise when the last one ended.
func (p *SandboxProxy) LastTraffic() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.flows) > 0 {
		return time.Now()
	}
	return p.lastFlowEnd
}

// Cut ends the open flows, and allows new ones.
func (p *SandboxProxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for f := range p.flows {
		f.cut()
	}
}

// Close cuts every flow, and returns once they have ended.
func (p *SandboxProxy) Close() {
	p.cancel()
	p.tcp.Close()
	p.udp.Close()
	p.workers.Wait()
}

// startFlow runs a flow, unless the sandbox has too many.
func (p *SandboxProxy) startFlow(tried attempt, run func(context.Context, *flow)) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.flows) >= maxFlows {
		p.record(p.binding.Load(), tried, deny("the sandbox has %d connections open, which is the limit", maxFlows))
		return false
	}
	ctx, cut := context.WithCancel(p.ctx)
	f := &flow{cut: cut}
	p.flows[f] = struct{}{}
	p.workers.Go(func() {
		run(ctx, f)
		cut()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.flows, f)
		p.lastFlowEnd = time.Now()
	})
	return true
}

// admitFlow checks an attempt and records the decision. From then on a new policy can cut the flow.
func (p *SandboxProxy) admitFlow(ctx context.Context, f *flow, tried attempt) (*admission, verdict) {
	initial := p.binding.Load()
	admitted, v := p.admit(ctx, initial, tried)
	p.record(initial, tried, v)
	if !v.allowed {
		return nil, v
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	f.admission = admitted
	// The policy may have changed during a lookup.
	if now := p.binding.Load(); now != initial && !p.reevaluateLocked(f, now) {
		return nil, deny("the policy has changed")
	}
	return admitted, v
}

func (p *SandboxProxy) record(b *policyBinding, tried attempt, v verdict) {
	if b.Sandbox == "" {
		return
	}
	if !v.allowed {
		metrics.EgressDenied(tried.protocol)
	}
	key := model.DecisionKey{Protocol: tried.protocol, Host: tried.name, Allowed: v.allowed, Reason: v.reason}
	if tried.to.IsValid() {
		key.Address = tried.to.String()
	}
	if names := p.names.namesFor(tried.to.Addr()); key.Host == "" && len(names) > 0 {
		key.Host = names[0]
	}
	p.decisions.add(b.Owner, key)
}

// backOff waits after a socket error, and reports whether the proxy is still open.
func (p *SandboxProxy) backOff() bool { return wait.For(p.ctx, socketRetryDelay) == nil }
