package link

import (
	"errors"
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cubby/internal/proto/agentapi"
)

// TapControl is the device that makes taps.
const TapControl = "/dev/net/tun"

// CreateTap is Create for a machine with a kernel of its own, which sets up its
// end by itself. The caller passes the tap to the VMM and closes it.
func CreateTap(pin string) (link *Link, tap *os.File, err error) { return create(pin, addTap) }

func addTap(*os.File) (*os.File, error) {
	request, err := unix.NewIfreq(GatewayDevice)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open(TapControl, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", TapControl, err)
	}
	tap := os.NewFile(uintptr(fd), "tap")
	// With virtio's header on each packet, neither side computes checksums.
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return tap, fmt.Errorf("adding a tap device: %w", err)
	}
	// A guest's kernel can send any packet, and IPv6 router advertisements would fill the host's routing tables.
	err = os.WriteFile("/proc/sys/net/ipv6/conf/"+GatewayDevice+"/disable_ipv6", []byte("1"), 0)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return tap, err
	}
	device, err := netlink.LinkByName(GatewayDevice)
	if err != nil {
		return tap, err
	}
	if err := netlink.LinkSetHardwareAddr(device, gatewayEnd.mac); err != nil {
		return tap, err
	}
	_, err = gatewayEnd.configure(guestEnd)
	return tap, errors.Join(err, netlink.LinkSetMTU(device, agentapi.MTU))
}
