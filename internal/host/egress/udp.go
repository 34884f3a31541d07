package egress

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

const (
	udpIdleTimeout = time.Minute
	maxPacketBytes = 64 << 10
	// earlyPackets may be queued while a UDP flow's sockets are created.
	earlyPackets = 8
)

var packetBuffers = sync.Pool{New: func() any { return new([maxPacketBytes]byte) }}

// receive holds a buffer only while there is a packet, since most sockets mostly wait.
func receive(conn *net.UDPConn, control []byte, use func(packet, control []byte, from unix.Sockaddr)) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var buffer *[maxPacketBytes]byte
	var n, controlN int
	var from unix.Sockaddr
	var failed error
	err = raw.Read(func(fd uintptr) bool {
		buffer = packetBuffers.Get().(*[maxPacketBytes]byte)
		if n, controlN, _, from, failed = unix.Recvmsg(int(fd), buffer[:], control, 0); failed != nil {
			packetBuffers.Put(buffer)
		}
		return !errors.Is(failed, unix.EAGAIN)
	})
	if err != nil || failed != nil {
		return errors.Join(err, failed)
	}
	defer packetBuffers.Put(buffer)
	use(buffer[:n], control[:controlN], from)
	return nil
}

// readPackets receives DNS lookups, and the first packets of each UDP flow.
func (p *SandboxProxy) readPackets() {
	control := make([]byte, unix.CmsgSpace(unix.SizeofSockaddrInet4))
	for {
		err := receive(p.udp, control, func(packet, control []byte, sender unix.Sockaddr) {
			to, found := originalDestination(control)
			if from, ok := sender.(*unix.SockaddrInet4); ok && found {
				p.takePacket(netip.AddrPortFrom(netip.AddrFrom4(from.Addr), uint16(from.Port)), to, bytes.Clone(packet))
			}
		})
		if err != nil && !p.backOff() {
			return
		}
	}
}

func (p *SandboxProxy) takePacket(from, to netip.AddrPort, packet []byte) {
	b := p.binding.Load()
	if b.answersAt(to) {
		p.startFlow(attempt{protocol: protoDNS}, func(ctx context.Context, _ *flow) {
			if reply := p.answerPacket(ctx, packet); reply != nil {
				// The client retries after a lost reply.
				_, _, _ = p.udp.WriteMsgUDPAddrPort(reply, unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: to.Addr().As4()}), from)
			}
		})
		return
	}
	ends := [2]netip.AddrPort{from, to}
	p.mu.Lock()
	early, known := p.udpFlows[ends]
	if !known {
		early = make(chan []byte, earlyPackets)
		p.udpFlows[ends] = early
	}
	p.mu.Unlock()
	select {
	case early <- packet:
	default:
	}
	if known {
		return
	}
	forget := func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.udpFlows, ends)
	}
	tried := attempt{protocol: protoUDP, to: to, name: p.impliedName(b, to)}
	started := p.startFlow(tried, func(ctx context.Context, f *flow) {
		a, v := p.admitFlow(ctx, f, tried)
		refused := !v.allowed || errors.Is(p.relayUDP(ctx, a, from, early), syscall.ECONNREFUSED)
		forget()
		if refused {
			p.refusePacket(from, to)
		}
	})
	if !started {
		forget()
	}
}

// relayUDP relays packets until the flow is idle.
func (p *SandboxProxy) relayUDP(ctx context.Context, a *admission, from netip.AddrPort, early <-chan []byte) error {
	if len(a.addresses) == 0 {
		return syscall.ECONNREFUSED
	}
	remote, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(a.addresses[0], a.port)))
	if err != nil {
		return syscall.ECONNREFUSED
	}
	defer remote.Close()
	// This socket sends from the remote host's address, and receives the flow's later packets.
	var client net.Conn
	err = p.link.InGateway(func() (err error) {
		dialer := net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(a.to), Control: transparent}
		client, err = dialer.Dial("udp4", from.String())
		return err
	})
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var busy atomic.Bool
	send := func(to net.Conn, packet []byte) {
		busy.Store(true)
		if _, err := to.Write(packet); errors.Is(err, syscall.ECONNREFUSED) {
			end(err)
		}
	}
	forward := func(to net.Conn, from *net.UDPConn) {
		for ctx.Err() == nil {
			if err := receive(from, nil, func(packet, _ []byte, _ unix.Sockaddr) { send(to, packet) }); err != nil {
				end(err)
			}
		}
	}
	for len(early) > 0 {
		send(remote, <-early)
	}
	p.workers.Go(func() { forward(remote, client.(*net.UDPConn)) })
	p.workers.Go(func() { forward(client, remote) })
	idle := time.NewTicker(udpIdleTimeout)
	defer idle.Stop()
	for {
		select {
		case packet := <-early:
			send(remote, packet)
		case <-idle.C:
			if !busy.Swap(false) {
				return nil
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// refusePacket sends ICMP "port unreachable", so that the sender fails at once and does not wait for a reply.
func (p *SandboxProxy) refusePacket(from, to netip.AddrPort) {
	const udpHeaderBytes, portUnreachable = 8, 3
	header := ipv4.Header{
		Version: ipv4.Version, Len: ipv4.HeaderLen, TotalLen: ipv4.HeaderLen + udpHeaderBytes, TTL: 64,
		Protocol: unix.IPPROTO_UDP, Src: from.Addr().AsSlice(), Dst: to.Addr().AsSlice(),
	}
	// Neither can fail with these fields, and the sender's own timeout covers a loss.
	quoted, _ := header.Marshal()
	for _, field := range []uint16{from.Port(), to.Port(), udpHeaderBytes, 0} {
		quoted = binary.BigEndian.AppendUint16(quoted, field)
	}
	unreachable := icmp.Message{
		Type: ipv4.ICMPTypeDestinationUnreachable, Code: portUnreachable, Body: &icmp.DstUnreach{Data: quoted},
	}
	message, _ := unreachable.Marshal(nil)
	_ = p.link.InGateway(func() error {
		conn, err := net.DialIP("ip4:1", nil, &net.IPAddr{IP: from.Addr().AsSlice()})
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write(message)
		return err
	})
}
