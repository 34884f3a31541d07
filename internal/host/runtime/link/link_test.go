//go:build privileged

package link

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"

	"cubby/internal/proto/agentapi"
)

func newTestLink(t *testing.T, create func(pin string) (*Link, *os.File, error)) (reopened *Link, machineEnd *os.File) {
	pin := filepath.Join(t.TempDir(), "pin")
	created, machineEnd, err := create(pin)
	if err != nil {
		t.Fatal(err)
	}
	created.Close()
	t.Cleanup(func() {
		if err := errors.Join(machineEnd.Close(), Unpin(pin)); err != nil {
			t.Error(err)
		}
	})
	if reopened, err = Open(pin); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(reopened.Close)
	return reopened, machineEnd
}

func TestThePinnedGatewayReachesTheGuest(t *testing.T) {
	gateway, guest := newTestLink(t, Create)
	var listener net.Listener
	err := newLink(guest).InGateway(func() (err error) {
		listener, err = net.Listen("tcp4", agentapi.GuestIP+":0")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := gateway.Dial(t.Context(), listener.Addr().(*net.TCPAddr).Port)
	if err != nil {
		t.Fatal(err)
	}
	if from := conn.LocalAddr().(*net.TCPAddr).IP.String(); from != agentapi.GatewayIP {
		t.Errorf("the connection comes from %s", from)
	}
}

func TestATapIsSetUpAsTheGatewaysDevice(t *testing.T) {
	gateway, _ := newTestLink(t, CreateTap)
	var device *net.Interface
	err := gateway.InGateway(func() (err error) {
		device, err = net.InterfaceByName(GatewayDevice)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	if device.MTU != agentapi.MTU || device.HardwareAddr.String() != gatewayEnd.mac.String() || device.Flags&net.FlagUp == 0 {
		t.Errorf("the device is %+v", device)
	}
}
