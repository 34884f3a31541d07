package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cubby/internal/proto/agentapi"
)

// The functions in this file work on the namespace of the calling thread, which must be a gateway's.

// capturePort is where all traffic is steered. Sharing DNS's port saves a socket.
const capturePort = dnsPort

var gatewayAddress = netip.MustParseAddr(agentapi.GatewayIP)

// capture makes every address local, and steers all traffic to
// capturePort with its destination unchanged (TPROXY). It is idempotent.
func capture() error {
	const loopback = 1
	err := netlink.RouteReplace(&netlink.Route{
		Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: loopback,
		Dst: &net.IPNet{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)},
	})
	if err != nil {
		return err
	}
	var batch nftables.Conn
	table := batch.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "cubby"})
	chain := batch.AddChain(&nftables.Chain{
		Table: table, Name: "capture", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
	})
	batch.FlushChain(chain)
	for _, rule := range captureRules() {
		batch.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
	}
	if err := batch.Flush(); err != nil {
		return fmt.Errorf("the kernel needs nftables with tproxy and reject (the modules nft_tproxy and "+
			"nft_reject_ipv4): %w", err)
	}
	return nil
}

func captureRules() [][]expr.Any {
	const flagsOffset, syn, ack, adminProhibited = 13, 0x02, 0x10, 13
	protocol := &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}
	is := func(value byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{value}} }
	port := &expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(capturePort)}
	steer := &expr.TProxy{Family: unix.NFPROTO_IPV4, TableFamily: unix.NFPROTO_IPV4, RegPort: 1}
	accept, drop := &expr.Verdict{Kind: expr.VerdictAccept}, &expr.Verdict{Kind: expr.VerdictDrop}
	isSYN := []expr.Any{
		protocol, is(unix.IPPROTO_TCP),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn | ack}, Xor: []byte{0}},
		is(syn),
	}
	return [][]expr.Any{
		slices.Concat(isSYN, []expr.Any{port, steer, accept}),
		{protocol, is(unix.IPPROTO_UDP), port, steer, accept},
		// Steering fails while the proxy is closed, as during a restart. Dropping the packet makes the sender retry.
		slices.Concat(isSYN, []expr.Any{drop}),
		{protocol, is(unix.IPPROTO_UDP), drop},
		// Later packets find their connection's own socket.
		{protocol, is(unix.IPPROTO_TCP), accept},
		// The kernel would otherwise reply to a ping for every address.
		{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: adminProhibited}},
	}
}

// transparent lets a socket send from, and receive for, any address.
func transparent(_, _ string, raw syscall.RawConn) error {
	var refused error
	err := raw.Control(func(fd uintptr) {
		refused = errors.Join(
			unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
			unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1),
			unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_RECVORIGDSTADDR, 1))
	})
	return errors.Join(err, refused)
}

func listen() (*net.TCPListener, *net.UDPConn, error) {
	// Keep-alive probes would wake idle machines.
	config := net.ListenConfig{Control: transparent, KeepAlive: -1}
	config.SetMultipathTCP(false)
	address := ":" + strconv.Itoa(capturePort)
	streams, err := config.Listen(context.Background(), "tcp4", address)
	if err != nil {
		return nil, nil, err
	}
	packets, err := config.ListenPacket(context.Background(), "udp4", address)
	if err != nil {
		return nil, nil, errors.Join(err, streams.Close())
	}
	return streams.(*net.TCPListener), packets.(*net.UDPConn), nil
}

// originalDestination reads where a captured packet was going.
func originalDestination(control []byte) (netip.AddrPort, bool) {
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, message := range messages {
		parsed, _ := unix.ParseOrigDstAddr(&message)
		if address, ok := parsed.(*unix.SockaddrInet4); ok {
			return netip.AddrPortFrom(netip.AddrFrom4(address.Addr), uint16(address.Port)), true
		}
	}
	return netip.AddrPort{}, false
}
