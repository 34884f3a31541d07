// Package agent is the agent that runs as PID 1 in every sandbox. It serves
// commands and files on one port, code cells on a second, and the host's own
// calls on a third. It checks no tokens: the host does that, and is the only
// peer that it answers.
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

// maxThreadsRunning keeps Go's cost for each processor, in memory and in
// wake-ups, from growing with the size of the sandbox.
const maxThreadsRunning = 2

// Main prepares the sandbox and serves until the sandbox is destroyed. It never returns.
func Main() {
	slog.Error("the guest agent cannot run", "error", run())
	os.Exit(1)
}

func run() error {
	if os.Getpid() != 1 {
		return errors.New("it rewrites files in /etc, so it runs only as the first process of a sandbox")
	}
	runtime.GOMAXPROCS(min(runtime.NumCPU(), maxThreadsRunning))
	unix.Umask(0o022)
	disarmSignals()
	// Libraries linked in for the host's side open descriptors as they load, which commands must not inherit.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return os.NewSyscallError("close_range", err)
	}
	s, err := settleIn()
	if err != nil {
		return err
	}
	// A sandbox with a full or odd disk must still come up, so that its user can mend it.
	if err := errors.Join(moveTmpToDisk("/tmp"), writeNetworkFiles("/etc")); err != nil {
		slog.Warn("the sandbox is not fully prepared", "error", err)
	}

	// Keep-alive probes would wake an idle sandbox, and its peer is on the same machine.
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	envd, err := config.Listen(context.Background(), "tcp4", fmt.Sprintf(":%d", agentapi.EnvdPort))
	if err != nil {
		return err
	}
	interpreter, err := config.Listen(context.Background(), "tcp4", fmt.Sprintf(":%d", agentapi.InterpreterPort))
	if err != nil {
		return err
	}
	// The host takes an answer on this port to mean that the others are open too.
	control, err := config.Listen(context.Background(), "tcp4", fmt.Sprintf(":%d", agentapi.ControlPort))
	if err != nil {
		return err
	}
	return s.serve(envd, interpreter, control)
}

// settleIn does what the machine's runtime leaves to the agent.
func settleIn() (*server, error) {
	s := newServer("/", netip.MustParseAddr(agentapi.GatewayIP))
	switch os.Getenv(agentapi.HomeVariable) {
	case agentapi.InContainer:
		s.volumes.boundByHost = true
		return s, s.spawner.UseHostGroups(3, 4, 5)
	case agentapi.InVM:
		kernel, err := vm.Boot(s.spawner.KillForMemory)
		s.kernel = kernel
		return s, err
	}
	return s, nil
}

// disarmSignals catches, and drops, whatever a process in the sandbox might
// send. Ignoring them instead would be inherited by every command.
func disarmSignals() {
	const lastSignal = 64
	unread := make(chan os.Signal, 1)
	for number := unix.Signal(1); number <= lastSignal; number++ {
		// These two are harmless and frequent, so they are spared the trip through a channel.
		if number != unix.SIGCHLD && number != unix.SIGURG {
			signal.Notify(unread, number)
		}
	}
}
