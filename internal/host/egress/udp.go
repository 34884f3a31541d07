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
	conversationIdle = time.Minute
	maxPacketBytes   = 64 << 10
	// earlyPackets may wait while a conversation's sockets are made.
	earlyPackets = 8
)

var packetBuffers = sync.Pool{New: func() any { return new([maxPacketBytes]byte) }}

// receive holds a buffer only while there is a packet, since most sockets mostly wait.
func receive(conn *net.UDPConn, control []byte, use func(packet, control []byte, from unix.Sockaddr)) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	buffer := (*[maxPacketBytes]byte)(nil)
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

// readPackets sees lookups, and the first packets of each conversation.
func (g *SandboxProxy) readPackets() {
	control := make([]byte, unix.CmsgSpace(unix.SizeofSockaddrInet4))
	for {
		err := receive(g.packets, control, func(packet, control []byte, sender unix.Sockaddr) {
			to, found := originalDestination(control)
			if from, ok := sender.(*unix.SockaddrInet4); ok && found {
				g.takePacket(netip.AddrPortFrom(netip.AddrFrom4(from.Addr), uint16(from.Port)), to, bytes.Clone(packet))
			}
		})
		if err != nil && !g.pause() {
			return
		}
	}
}

func (g *SandboxProxy) takePacket(from, to netip.AddrPort, packet []byte) {
	t := g.tenancy.Load()
	if t.answersAt(to) {
		g.start(attempt{protocol: overDNS}, func(ctx context.Context, _ *flow) {
			if reply := g.answerPacket(ctx, packet); reply != nil {
				// A lost answer is asked for again.
				_, _, _ = g.packets.WriteMsgUDPAddrPort(reply, unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: to.Addr().As4()}), from)
			}
		})
		return
	}
	ends := [2]netip.AddrPort{from, to}
	g.mu.Lock()
	early, known := g.conversations[ends]
	if !known {
		early = make(chan []byte, earlyPackets)
		g.conversations[ends] = early
	}
	g.mu.Unlock()
	select {
	case early <- packet:
	default:
	}
	if known {
		return
	}
	forget := func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.conversations, ends)
	}
	tried := attempt{protocol: overUDP, to: to, name: g.impliedName(t, to)}
	started := g.start(tried, func(ctx context.Context, f *flow) {
		a, v := g.enter(ctx, f, tried)
		refused := !v.allowed || errors.Is(g.converse(ctx, a, from, early), syscall.ECONNREFUSED)
		forget()
		if refused {
			g.refusePacket(from, to)
		}
	})
	if !started {
		forget()
	}
}

// converse relays packets until the two ends fall silent.
func (g *SandboxProxy) converse(ctx context.Context, a *admission, from netip.AddrPort, early <-chan []byte) error {
	if len(a.addresses) == 0 {
		return syscall.ECONNREFUSED
	}
	remote, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(a.addresses[0], a.port)))
	if err != nil {
		return syscall.ECONNREFUSED
	}
	defer remote.Close()
	// This socket answers in the remote host's name, and takes the later packets.
	var client net.Conn
	err = g.link.InGateway(func() (err error) {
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
	pour := func(to net.Conn, from *net.UDPConn) {
		for ctx.Err() == nil {
			if err := receive(from, nil, func(packet, _ []byte, _ unix.Sockaddr) { send(to, packet) }); err != nil {
				end(err)
			}
		}
	}
	for len(early) > 0 {
		send(remote, <-early)
	}
	g.workers.Go(func() { pour(remote, client.(*net.UDPConn)) })
	g.workers.Go(func() { pour(client, remote) })
	idle := time.NewTicker(conversationIdle)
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

// refusePacket says "port unreachable", so that the sender fails at once and does not wait for an answer.
func (g *SandboxProxy) refusePacket(from, to netip.AddrPort) {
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
	message, _ := (&icmp.Message{Type: ipv4.ICMPTypeDestinationUnreachable, Code: portUnreachable, Body: &icmp.DstUnreach{Data: quoted}}).Marshal(nil)
	_ = g.link.InGateway(func() error {
		conn, err := net.DialIP("ip4:1", nil, &net.IPAddr{IP: from.Addr().AsSlice()})
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write(message)
		return err
	})
}
