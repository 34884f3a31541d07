package vm

import (
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"

	"cubby/internal/proto/agentapi"
)

func configureNetwork() error {
	device, err := netlink.LinkByName("eth0")
	if err != nil {
		return fmt.Errorf("find the network device: %w", err)
	}
	index, gateway := device.Attrs().Index, net.ParseIP(agentapi.GatewayIP)
	address := &net.IPNet{IP: net.ParseIP(agentapi.GuestIP), Mask: net.CIDRMask(agentapi.PrefixLength, 32)}
	neighbour := &netlink.Neigh{LinkIndex: index, IP: gateway, HardwareAddr: agentapi.GatewayMAC, State: netlink.NUD_PERMANENT}
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	return errors.Join(
		// The gateway carries no IPv6, so neighbour discovery would be wasted.
		writeSetting("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", 1),
		writeSetting("/proc/sys/net/ipv4/ip_unprivileged_port_start", 0),
		netlink.LinkSetUp(loopback),
		netlink.AddrAdd(device, &netlink.Addr{IPNet: address}),
		netlink.LinkSetUp(device),
		netlink.NeighSet(neighbour),
		netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: gateway}))
}
