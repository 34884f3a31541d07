package e2e

import (
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
)

// breakListener makes accept fail for good on the server's socket at a port, and waits for the server to give that as its reason to exit.
func breakListener(t *testing.T, server *harness.Server, port string) {
	t.Helper()
	process, err := unix.PidfdOpen(server.PID(), 0)
	check(t, err)
	defer unix.Close(process)
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", server.PID()))
	check(t, err)
	server.TakeOutOfService()
	for _, entry := range descriptors {
		number, _ := strconv.Atoi(entry.Name())
		if socket, err := unix.PidfdGetfd(process, number, 0); err == nil {
			if listensAt(socket) == port {
				check(t, unix.Shutdown(socket, unix.SHUT_RDWR))
			}
			check(t, unix.Close(socket))
		}
	}
	select {
	case <-server.Exited():
	case <-time.After(harness.Timeout):
		t.Fatal("the server runs on without its port")
	}
	// The command prints its error last, and only if it fails.
	lines := strings.Split(strings.TrimSpace(server.Log()), "\n")
	if last := lines[len(lines)-1]; strings.Contains(last, "level=") || !strings.Contains(last, "no longer listening") {
		t.Fatalf("the server's last words are %q", last)
	}
}

func listensAt(socket int) (port string) {
	if listens, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens == 1 {
		switch address, _ := unix.Getsockname(socket); address := address.(type) {
		case *unix.SockaddrInet4:
			return strconv.Itoa(address.Port)
		case *unix.SockaddrInet6:
			return strconv.Itoa(address.Port)
		}
	}
	return ""
}

func TestAServerThatCannotListenStopsAndKeepsItsSandboxes(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	sandbox := server.Create(t, harness.JSON{"envVars": harness.JSON{"KEPT": "too"}})
	sandbox.Run(t, "echo kept >file")
	address, err := url.Parse(server.URL)
	check(t, err)
	breakListener(t, server, address.Port())
	server.Restart(t)
	requirePrints(t, sandbox, "echo $(cat file) $KEPT", "kept too")
}
