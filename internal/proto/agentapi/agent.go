// Package agentapi holds the facts that the host and the guest agent must agree
// on. Paused sandboxes carry them in their memory, so none may ever change.
package agentapi

import "net"

const (
	// GuestIP is the address of every sandbox, each in a network of its own.
	GuestIP = "169.254.77.2"
	// GatewayIP is a sandbox's only neighbour, and the only peer that its agent answers.
	GatewayIP = "169.254.77.1"
	// PrefixLength is the size of the network that holds the two.
	PrefixLength = 30
	// MTU is as large as IP allows, since no packet leaves that network.
	MTU = 65520

	// ControlPort serves the host alone; no client's request is passed to it.
	ControlPort = 49982
	// EnvdPort serves commands, jobs and files.
	EnvdPort = 49983
	// InterpreterPort serves code cells.
	InterpreterPort = 49999

	// Dir holds what the host mounts into a sandbox. It is no part of the sandbox's files.
	Dir = "/.cubby"
	// BinaryPath is where a sandbox sees Cubby's own binary.
	BinaryPath = Dir + "/agent"
	// VolumesDir is where the host shows volumes, for the agent to bind into place.
	VolumesDir = Dir + "/volumes"
	// NetworkDir holds the certificates and package settings that the host gives a sandbox.
	NetworkDir = Dir + "/network"
	// AllRootsPath holds the image's CAs and those of ExtraRootsPath.
	AllRootsPath   = NetworkDir + "/ca-bundle.crt"
	ExtraRootsPath = NetworkDir + "/extra-ca.crt"
	// Role is the first argument that makes the binary act as the agent.
	Role = "guest-agent"

	// HomeVariable tells an agent that does not run under gVisor where it does.
	HomeVariable = "CUBBY_HOME"
	// InContainer comes with three descriptors, from 3 on: the files that take a
	// thread into the cgroup for commands and into the reserve, and the first's count.
	InContainer = "container"
	// InVM comes with MemoryVariable, the megabytes that commands may take.
	InVM           = "vm"
	MemoryVariable = "CUBBY_MEMORY_MB"
	// ReserveProcesses may start while a sandbox is at its limit of processes, so
	// that a user can still look around and kill the offender.
	ReserveProcesses = 64

	// Hostname is the same everywhere, so that a clone needs no renaming.
	Hostname = "sandbox"

	// EnvdVersion is the version of E2B's protocol that clients are told of.
	EnvdVersion = "0.6.13"
)

// The hardware addresses of the two ends.
var (
	GatewayMAC = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	GuestMAC   = net.HardwareAddr{2, 0, 0, 0, 0, 2}
)

// OwnsPort reports whether a port is the agent's, and so none of a user's.
func OwnsPort(port int) bool {
	return port == ControlPort || port == EnvdPort || port == InterpreterPort
}
