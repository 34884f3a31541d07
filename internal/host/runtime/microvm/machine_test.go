package microvm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/microvm/vmm"
)

// serveLikeQEMU accepts every command, for one client at a time and with a backlog of 1.
func serveLikeQEMU(t *testing.T, m *machine) {
	socket, err := m.listen(controlSocket)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	listener, err := net.FileListener(socket)
	if err := errors.Join(err, unix.Listen(int(socket.Fd()), 1), unix.SetNonblock(int(socket.Fd()), true)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			for requests := json.NewDecoder(conn); requests.Decode(new(any)) == nil; {
				_, _ = fmt.Fprintln(conn, `{"return":{}}`)
			}
			conn.Close()
		}
	}()
}

func TestConnectionsToTheVMMAreSerialised(t *testing.T) {
	m := newMachine(&hostenv.Env{Dir: t.TempDir()})
	serveLikeQEMU(t, m)
	var others errgroup.Group
	err := m.control(t.Context(), func(vmm.Control) error {
		for range 5 {
			others.Go(func() error { return m.control(t.Context(), vmm.Control.Continue) })
		}
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		if err := m.control(ctx, vmm.Control.Continue); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a connection that could not wait gave %v", err)
		}
		return nil
	})
	if err := errors.Join(err, others.Wait()); err != nil {
		t.Error(err)
	}
}
