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
	// answerTTL is short, since a proxy loses its name cache at a pause.
	answerTTL = 30
)

// answersAt reports whether the gateway itself is the name server at an address.
func (b *policyBinding) answersAt(to netip.AddrPort) bool {
	return to == netip.AddrPortFrom(gatewayAddress, dnsPort) ||
		to == defaultDNSServer && len(b.names) > 0 && b.DNSServers == nil && !b.allowed.Contains(to.Addr())
}

// serveLookups answers DNS over TCP.
func (p *SandboxProxy) serveLookups(ctx context.Context, conn net.Conn) {
	framed := &dns.Conn{Conn: conn}
	for conn.SetDeadline(time.Now().Add(2*lookupTimeout)) == nil {
		query, err := framed.ReadMsg()
		if err != nil || framed.WriteMsg(p.answer(ctx, query)) != nil {
			return
		}
	}
}

// answerPacket answers DNS over UDP. It returns nil for a malformed query.
func (p *SandboxProxy) answerPacket(ctx context.Context, packet []byte) []byte {
	query := new(dns.Msg)
	if query.Unpack(packet) != nil {
		return nil
	}
	size := dns.MinMsgSize
	if extension := query.IsEdns0(); extension != nil {
		size = int(extension.UDPSize())
	}
	reply := p.answer(ctx, query)
	reply.Truncate(size)
	packed, _ := reply.Pack() // nil on failure
	return packed
}

// answer checks the name against the policy before any upstream query, so that no data leaks in a denied name.
func (p *SandboxProxy) answer(ctx context.Context, query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable, reply.Compress = true, true
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || query.Question[0].Qclass != dns.ClassINET {
		reply.Rcode = dns.RcodeNotImplemented
		return reply
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	b, question := p.binding.Load(), query.Question[0]
	name, valid := hostname.Clean(question.Name)
	v, listed := b.evaluateName(name)
	switch {
	// Reverse lookups would map the host's network, and bare names take its search domains.
	case !valid || strings.HasSuffix(name, ".arpa") || !strings.Contains(name, ".") && !b.sources.hasHost(name):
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
		v = p.answerAddresses(ctx, b, reply, name, v, listed)
	default:
		p.answerOther(ctx, reply, name)
	}
	p.record(b, attempt{protocol: protoDNS, name: name}, v)
	return reply
}

func (p *SandboxProxy) answerAddresses(
	ctx context.Context, b *policyBinding, reply *dns.Msg, name string, v verdict, listed bool,
) verdict {
	found, err := p.Dialer.resolver.lookUp(ctx, "ip4", name)
	addresses, filtered := allowedAddresses(found, p.Dialer.filter.evaluate)
	switch failure, _ := errors.AsType[*net.DNSError](err); {
	case len(addresses) > 0:
	// A package source may be on the host's loopback, an address that means something else in a sandbox.
	case err == nil && b.sources.hasHost(name), err != nil && p.onlyProxyResolves(b, name), listed && b.Proxy.Address != "":
		addresses = []netip.Addr{fakeIPFor(name)}
	case err == nil:
		reply.Rcode = dns.RcodeNameError
		return filtered
	case failure != nil && failure.IsNotFound:
		reply.Rcode = dns.RcodeNameError
		return allow("%s, but there is no such name", v.reason)
	default:
		reply.Rcode = dns.RcodeServerFailure
		return allow("%s, but the server's resolver failed", v.reason)
	}
	p.names.add(name, addresses)
	header := dns.RR_Header{Name: reply.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: answerTTL}
	for _, address := range addresses {
		reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: address.AsSlice()})
	}
	return v
}

func (p *SandboxProxy) answerOther(ctx context.Context, reply *dns.Msg, name string) {
	kind := reply.Question[0].Qtype
	if kind == dns.TypeANY || kind == dns.TypeAXFR || kind == dns.TypeIXFR {
		reply.Rcode = dns.RcodeNotImplemented
		return
	}
	answer, err := p.Dialer.resolver.query(ctx, name, kind)
	if err != nil {
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	reply.Rcode, reply.Answer = answer.Rcode, answer.Answer
}
