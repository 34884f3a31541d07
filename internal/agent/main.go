// Package agent runs as PID 1 in every sandbox. It serves commands and files on one port, code cells on a second, and
// the host's control RPCs on a third. It checks no tokens: the host does that, and is the only peer that the agent
// accepts.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"runtime"

	"golang.org/x/sys/unix"

	"cubby/internal/agent/vm"
	"cubby/internal/proto/agentapi"
)

// maxProcs keeps the Go runtime's per-CPU memory and wake-ups from growing with the size of the sandbox.
const maxProcs = 2

// Main prepares the sandbox and serves until the sandbox is destroyed. It never returns.
func Main() {
	slog.Error("the guest agent cannot run", "error", run())
	os.Exit(1)
}

func run() error {
	if os.Getpid() != 1 {
		return errors.New("it rewrites files in /etc, so it runs only as the first process of a sandbox")
	}
	runtime.GOMAXPROCS(min(runtime.NumCPU(), maxProcs))
	unix.Umask(0o022)
	discardSignals()
	// Libraries linked in for the host's side open descriptors as they load, which commands must not inherit.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return os.NewSyscallError("close_range", err)
	}
	s, err := setUpForRuntime()
	if err != nil {
		return err
	}
	// A sandbox with a full or unusual disk must still boot, so that its user can repair it.
	if err := errors.Join(moveTmpToDisk("/tmp"), writeNetworkFiles("/etc")); err != nil {
		slog.Warn("the sandbox is not fully prepared", "error", err)
	}

	// Keep-alive probes would wake an idle sandbox, and its peer is on the same machine.
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	var listeners [3]net.Listener
	// The control port is opened last: the host takes a response on it to mean that the other ports are open too.
	for i, port := range []int{agentapi.EnvdPort, agentapi.InterpreterPort, agentapi.ControlPort} {
		if listeners[i], err = config.Listen(context.Background(), "tcp4", fmt.Sprintf(":%d", port)); err != nil {
			return err
		}
	}
	return s.serve(listeners[0], listeners[1], listeners[2])
}

// setUpForRuntime does the set-up that the sandbox's runtime leaves to the agent.
func setUpForRuntime() (*server, error) {
	s := newServer("/", netip.MustParseAddr(agentapi.GatewayIP))
	switch os.Getenv(agentapi.RuntimeVariable) {
	case agentapi.InContainer:
		s.volumes.boundByHost = true
		return s, s.spawner.UseHostGroups(3, 4, 5)
	case agentapi.InVM:
		kernel, err := vm.Boot(s.spawner)
		s.vmKernel = kernel
		return s, err
	}
	return s, nil
}

// discardSignals catches and drops every signal that a process in the sandbox might send. SIG_IGN would be inherited
// by every command.
func discardSignals() {
	const lastSignal = 64
	unread := make(chan os.Signal, 1)
	for number := unix.Signal(1); number <= lastSignal; number++ {
		// These two are harmless and frequent, so they skip the channel.
		if number != unix.SIGCHLD && number != unix.SIGURG {
			signal.Notify(unread, number)
		}
	}
}
