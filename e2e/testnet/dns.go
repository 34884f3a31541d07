package testnet

import (
	"net"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// DNS is a name server that remembers what it is asked. Its answers may not be cached.
type DNS struct {
	IP string

	queries record[string]
	mu      sync.Mutex
	names   map[string][]string
}

// ServeDNS answers on port 53, by UDP and TCP. The new server knows no names.
func (h *Host) ServeDNS() *DNS {
	d := &DNS{IP: h.IP, names: map[string][]string{}}
	for _, server := range []*dns.Server{{PacketConn: h.listenUDP(53)}, {Listener: h.Listen(53)}} {
		server.Handler = dns.HandlerFunc(d.answer)
		go func() { _ = server.ActivateAndServe() }()
	}
	return d
}

// Set points a name, or *.name, at addresses or at one other name. With no target the name is gone.
func (d *DNS) Set(name string, targets ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.names[name] = targets
}

// Queries lists the names asked for so far, in lower case and with no final dot.
func (d *DNS) Queries() []string { return d.queries.all() }

func (d *DNS) targets(name string) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if targets, known := d.names[name]; known {
		return targets
	}
	for pattern, targets := range d.names {
		if matches(pattern, name) {
			return targets
		}
	}
	return nil
}

func matches(pattern, name string) bool {
	suffix, wild := strings.CutPrefix(pattern, "*")
	return pattern == name || wild && strings.HasSuffix(name, suffix)
}

func (d *DNS) answer(w dns.ResponseWriter, query *dns.Msg) {
	question := query.Question[0]
	name := strings.TrimSuffix(strings.ToLower(question.Name), ".")
	d.queries.add(name)
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	reply.Answer = d.records(question.Name, question.Qtype)
	if len(d.targets(name)) == 0 {
		reply.Rcode = dns.RcodeNameError
	}
	if _, datagram := w.RemoteAddr().(*net.UDPAddr); datagram {
		reply.Truncate(dns.MinMsgSize)
	}
	_ = w.WriteMsg(reply)
}

func (d *DNS) records(owner string, kind uint16) (found []dns.RR) {
	header := dns.RR_Header{Name: owner, Rrtype: kind, Class: dns.ClassINET}
	for _, target := range d.targets(strings.TrimSuffix(strings.ToLower(owner), ".")) {
		switch ip := net.ParseIP(target); {
		case ip == nil:
			header.Rrtype = dns.TypeCNAME
			return append([]dns.RR{&dns.CNAME{Hdr: header, Target: dns.Fqdn(target)}}, d.records(dns.Fqdn(target), kind)...)
		case kind == dns.TypeA && ip.To4() != nil:
			found = append(found, &dns.A{Hdr: header, A: ip})
		case kind == dns.TypeAAAA && ip.To4() == nil:
			found = append(found, &dns.AAAA{Hdr: header, AAAA: ip})
		}
	}
	return found
}
