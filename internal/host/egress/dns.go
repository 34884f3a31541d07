package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"

	"cubby/internal/util/hostname"
)

const (
	lookupTimeout = 10 * time.Second
	// answerTTL is short, since a gate forgets its answers at a pause.
	answerTTL = 30
)

// answersAt says whether the gateway itself is the name server at an address.
func (t *tenancy) answersAt(to netip.AddrPort) bool {
	return to == netip.AddrPortFrom(gatewayAddress, dnsPort) ||
		to == defaultDNSServer && len(t.names) > 0 && t.DNSServers == nil && !t.allowed.Contains(to.Addr())
}

// serveLookups answers DNS over TCP.
func (g *SandboxProxy) serveLookups(ctx context.Context, conn net.Conn) {
	framed := &dns.Conn{Conn: conn}
	for conn.SetDeadline(time.Now().Add(2*lookupTimeout)) == nil {
		query, err := framed.ReadMsg()
		if err != nil || framed.WriteMsg(g.answer(ctx, query)) != nil {
			return
		}
	}
}

// answerPacket answers DNS over UDP. Rubbish gets nil.
func (g *SandboxProxy) answerPacket(ctx context.Context, packet []byte) []byte {
	query := new(dns.Msg)
	if query.Unpack(packet) != nil {
		return nil
	}
	size := dns.MinMsgSize
	if extension := query.IsEdns0(); extension != nil {
		size = int(extension.UDPSize())
	}
	reply := g.answer(ctx, query)
	reply.Truncate(size)
	packed, _ := reply.Pack() // nil on failure
	return packed
}

// answer judges a name before anything is asked of anyone, so that no data leaves in one that is denied.
func (g *SandboxProxy) answer(ctx context.Context, query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable, reply.Compress = true, true
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || query.Question[0].Qclass != dns.ClassINET {
		reply.Rcode = dns.RcodeNotImplemented
		return reply
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	t, question := g.tenancy.Load(), query.Question[0]
	name, valid := hostname.Clean(question.Name)
	v, listed := t.judgeName(name)
	switch {
	// Reverse lookups would map the host's network, and bare names take its search domains.
	case !valid || strings.HasSuffix(name, ".arpa") || !strings.Contains(name, ".") && !t.sources.hasHost(name):
		reply.Rcode = dns.RcodeNameError
		return reply
	case question.Qtype == dns.TypeAAAA || question.Qtype == dns.TypeHTTPS || question.Qtype == dns.TypeSVCB:
		// Sandboxes have no IPv6, and the other two would lead clients to QUIC and hidden names.
		if !v.allowed {
			reply.Rcode = dns.RcodeNameError
		}
		return reply
	case !v.allowed:
		reply.Rcode = dns.RcodeNameError
	case question.Qtype == dns.TypeA:
		v = g.answerAddresses(ctx, t, reply, name, v, listed)
	default:
		g.answerOther(ctx, reply, name)
	}
	g.record(t, attempt{protocol: overDNS, name: name}, v)
	return reply
}

func (g *SandboxProxy) answerAddresses(ctx context.Context, t *tenancy, reply *dns.Msg, name string, v verdict, listed bool) verdict {
	found, err := g.Dialer.resolver.lookUp(ctx, "ip4", name)
	addresses, guarded := sift(found, g.Dialer.guard.judge)
	switch failure, _ := errors.AsType[*net.DNSError](err); {
	case len(addresses) > 0:
	// A source may lie on the host's loopback, which in a sandbox means another.
	case err == nil && t.sources.hasHost(name), err != nil && g.onlyProxyResolves(t, name), listed && t.Proxy.Address != "":
		addresses = []netip.Addr{standInFor(name)}
	case err == nil:
		reply.Rcode = dns.RcodeNameError
		return guarded
	case failure != nil && failure.IsNotFound:
		reply.Rcode = dns.RcodeNameError
		return allow("%s, but there is no such name", v.reason)
	default:
		reply.Rcode = dns.RcodeServerFailure
		return allow("%s, but the server's resolver failed", v.reason)
	}
	g.names.add(name, addresses)
	header := dns.RR_Header{Name: reply.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: answerTTL}
	for _, address := range addresses {
		reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: address.AsSlice()})
	}
	return v
}

func (g *SandboxProxy) answerOther(ctx context.Context, reply *dns.Msg, name string) {
	kind := reply.Question[0].Qtype
	if kind == dns.TypeANY || kind == dns.TypeAXFR || kind == dns.TypeIXFR {
		reply.Rcode = dns.RcodeNotImplemented
		return
	}
	answer, err := g.Dialer.resolver.ask(ctx, name, kind)
	if err != nil {
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	reply.Rcode, reply.Answer = answer.Rcode, answer.Answer
}
