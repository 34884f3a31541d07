package runsc

import (
	"errors"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/urpc"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/config"

	"cubby/internal/proto/agentapi"
)

const (
	guestDevice = "eth0"
	// allProtocols is ETH_P_ALL in network byte order.
	allProtocols = 0x0300
	// socketBuffer is runsc's size. With the default, a burst of large packets overflows the socket.
	socketBuffer = 4 << 20
	// gsoMaxSize is a veth's.
	gsoMaxSize = 64 << 10
)

var guestAddress = net.IPNet{IP: net.ParseIP(agentapi.GuestIP).To4(), Mask: net.CIDRMask(agentapi.PrefixLength, 32)}

// openPacketSocket takes the guest's device from the host's network stack, on a thread in the guest's namespace.
func openPacketSocket() (*os.File, error) {
	device, err := netlink.LinkByName(guestDevice)
	if err != nil {
		return nil, err
	}
	if err := netlink.AddrDel(device, &netlink.Addr{IPNet: &guestAddress}); err != nil {
		return nil, err
	}
	// With a protocol here, bind would wait for an RCU grace period.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	for forced, capped := range map[int]int{unix.SO_RCVBUFFORCE: unix.SO_RCVBUF, unix.SO_SNDBUFFORCE: unix.SO_SNDBUF} {
		// Root in a user namespace may not exceed the host's limit.
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, socketBuffer) != nil {
			err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_SOCKET, capped, socketBuffer))
		}
	}
	return os.NewFile(uintptr(fd), "packets"), errors.Join(err,
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: allProtocols, Ifindex: device.Attrs().Index}))
}

// networkArgs describes the guest's network, which is the same in every sandbox.
func networkArgs(conf *config.Config, packets *os.File, isRestore bool) *boot.CreateLinksAndRoutesArgs {
	gateway := net.ParseIP(agentapi.GatewayIP).To4()
	subnet := net.IPNet{IP: guestAddress.IP.Mask(guestAddress.Mask), Mask: guestAddress.Mask}
	everywhere := net.IPNet{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)}
	return &boot.CreateLinksAndRoutesArgs{
		FilePayload:             urpc.FilePayload{Files: []*os.File{packets}},
		IsRestore:               isRestore,
		PauseExternalNetworking: conf.PauseExternalNetworking,
		AllowConnectedOnSave:    conf.AllowConnectedOnSave,
		LoopbackLinks:           []boot.LoopbackLink{boot.DefaultLoopbackLink},
		FDBasedLinks: []boot.FDBasedLink{{
			Name: guestDevice, MTU: agentapi.MTU, GSOMaxSize: gsoMaxSize, LinkAddress: agentapi.GuestMAC,
			NumChannels: 1, ProcessorsPerChannel: conf.NetworkProcessorsPerChannel, QDisc: conf.QDisc,
			TXChecksumOffload: conf.TXChecksumOffload, RXChecksumOffload: conf.RXChecksumOffload, GVisorGRO: conf.GVisorGRO,
			Addresses: []boot.IPWithPrefix{{Address: guestAddress.IP, PrefixLen: agentapi.PrefixLength}},
			Routes:    []boot.Route{{Destination: subnet}},
			Neighbors: []boot.Neighbor{{IP: gateway, HardwareAddr: agentapi.GatewayMAC}},
		}},
		Defaultv4Gateway: boot.DefaultRoute{Name: guestDevice, Route: boot.Route{Destination: everywhere, Gateway: gateway}},
	}
}
