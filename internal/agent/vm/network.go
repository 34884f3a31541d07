package vm

import (
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"

	"cubby/internal/proto/agentapi"
)

func raiseNetwork() error {
	device, err := netlink.LinkByName("eth0")
	if err != nil {
		return fmt.Errorf("find the network device: %w", err)
	}
	index, gateway := device.Attrs().Index, net.ParseIP(agentapi.GatewayIP)
	return errors.Join(
		// The gateway carries no IPv6, so the device is spared its chatter.
		setControl("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", 1),
		setControl("/proc/sys/net/ipv4/ip_unprivileged_port_start", 0),
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}),
		netlink.AddrAdd(device, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(agentapi.GuestIP), Mask: net.CIDRMask(agentapi.PrefixLength, 32)}}),
		netlink.LinkSetUp(device),
		netlink.NeighSet(&netlink.Neigh{LinkIndex: index, IP: gateway, HardwareAddr: agentapi.GatewayMAC, State: netlink.NUD_PERMANENT}),
		netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: gateway}))
}
