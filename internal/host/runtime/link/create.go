package link

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cubby/internal/proto/agentapi"
)

// GatewayDevice is the gateway's end of the veth pair.
const GatewayDevice = "gateway"

// noIPv6 is IN6_ADDR_GEN_MODE_NONE: no link-local address, and none of its chatter.
const noIPv6 = 1

// end is one side of the pair. Fixed hardware addresses make ARP needless and
// stay true in every clone.
type end struct {
	device string
	ip     net.IP
	mac    net.HardwareAddr
}

var (
	gatewayEnd = end{GatewayDevice, net.ParseIP(agentapi.GatewayIP), agentapi.GatewayMAC}
	guestEnd   = end{"eth0", net.ParseIP(agentapi.GuestIP), agentapi.GuestMAC}
)

// Create makes a link, and bind-mounts its namespace on the new file pin so that it outlives
// the server. The caller starts the machine in the guest namespace, and closes guest.
func Create(pin string) (link *Link, guest *os.File, err error) { return create(pin, addVeth) }

// create runs addDevice in a new gateway's namespace, and closes the machine's end that it returns with an error.
func create(pin string, addDevice func(gateway *os.File) (*os.File, error)) (_ *Link, machineEnd *os.File, err error) {
	restore, err := saveNamespace()
	if err != nil {
		return nil, nil, fmt.Errorf("making the sandbox's network: %w", err)
	}
	defer restore()
	gateway, err := enterNew()
	if err == nil {
		err = pinHere(pin)
	}
	if err == nil {
		machineEnd, err = addDevice(gateway)
	}
	if err != nil {
		gateway.Close()
		machineEnd.Close()
		return nil, nil, errors.Join(fmt.Errorf("making the sandbox's network: %w", err), Unpin(pin))
	}
	return newLink(gateway), machineEnd, nil
}

func pinHere(pin string) error {
	if err := os.WriteFile(pin, nil, 0o600); err != nil {
		return err
	}
	return unix.Mount(threadNamespace, pin, "", unix.MS_BIND, "")
}

func addVeth(gateway *os.File) (guest *os.File, err error) {
	if guest, err = enterNew(); err != nil {
		return nil, err
	}
	if err := enter(gateway); err != nil {
		return guest, err
	}
	err = netlink.LinkAdd(&netlink.Veth{
		LinkAttrs: netlink.LinkAttrs{
			Name: gatewayEnd.device, HardwareAddr: gatewayEnd.mac,
			MTU: agentapi.MTU, TxQLen: -1, NumTxQueues: 1, NumRxQueues: 1,
		},
		PeerName:         guestEnd.device,
		PeerHardwareAddr: guestEnd.mac,
		PeerNamespace:    netlink.NsFd(guest.Fd()),
		PeerTxQLen:       -1,
	})
	if err != nil {
		return guest, fmt.Errorf("adding a veth pair: %w", err)
	}
	if _, err := gatewayEnd.configure(guestEnd); err != nil {
		return guest, err
	}
	if err := enter(guest); err != nil {
		return guest, err
	}
	index, err := guestEnd.configure(gatewayEnd)
	if err != nil {
		return guest, err
	}
	return guest, netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: gatewayEnd.ip})
}

// configure brings the end up in the current namespace, and returns its device's index.
func (e end) configure(peer end) (int, error) {
	device, err := netlink.LinkByName(e.device)
	if err != nil {
		return 0, err
	}
	index := device.Attrs().Index
	// This fails only on a kernel without IPv6.
	_ = netlink.LinkSetIP6AddrGenMode(device, noIPv6)
	return index, errors.Join(
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}),
		netlink.AddrAdd(device, &netlink.Addr{IPNet: &net.IPNet{IP: e.ip, Mask: net.CIDRMask(agentapi.PrefixLength, 32)}}),
		netlink.LinkSetUp(device),
		netlink.NeighSet(&netlink.Neigh{LinkIndex: index, IP: peer.ip, HardwareAddr: peer.mac, State: netlink.NUD_PERMANENT}))
}
