// Package agentapi holds the constants that the host and the agent must agree on. Paused sandboxes carry them in
// their memory, so no value may ever change.
package agentapi

import "net"

const (
	// GuestIP is the address of every sandbox, each in a network of its own.
	GuestIP = "169.254.77.2"
	// GatewayIP is a sandbox's only neighbour, and the only peer that its agent accepts.
	GatewayIP = "169.254.77.1"
	// PrefixLength is the prefix length of the network that holds both addresses.
	PrefixLength = 30
	// MTU is as large as IP allows, since no packet leaves that network.
	MTU = 65520

	// ControlPort serves the host only; no client request is proxied to it.
	ControlPort = 49982
	// EnvdPort serves commands, jobs and files.
	EnvdPort = 49983
	// InterpreterPort serves code cells.
	InterpreterPort = 49999

	// Dir holds what the host mounts into a sandbox. It is excluded from filesystem snapshots.
	Dir = "/.cubby"
	// BinaryPath is where a sandbox sees Cubby's own binary.
	BinaryPath = Dir + "/agent"
	// VolumesDir is where the host exposes volumes, for the agent to bind-mount.
	VolumesDir = Dir + "/volumes"
	// NetworkDir holds the CA certificates and package manager settings that come from the host.
	NetworkDir = Dir + "/network"
	// CABundlePath holds the image's CAs plus the host's CAs, which ExtraCAPath holds alone.
	CABundlePath = NetworkDir + "/ca-bundle.crt"
	ExtraCAPath  = NetworkDir + "/extra-ca.crt"
	// Role is the first argument that makes the binary act as the agent.
	Role = "guest-agent"

	// RuntimeVariable names the runtime to the agent: InContainer, InVM, or unset for gVisor.
	RuntimeVariable = "CUBBY_HOME"
	// InContainer comes with three file descriptors. Writing to 3 moves a thread into the cgroup for commands,
	// writing to 4 moves it into the reserve cgroup, and 5 is the pids.current of the cgroup for commands.
	InContainer = "container"
	// InVM comes with MemoryVariable, the commands' memory limit in megabytes.
	InVM           = "vm"
	MemoryVariable = "CUBBY_MEMORY_MB"
	// ReserveProcesses is how many more processes may start while a sandbox is at its process limit, so that a user
	// can still find and kill the offender.
	ReserveProcesses = 64

	// Hostname is the same everywhere, so that a clone needs no renaming.
	Hostname = "sandbox"

	// EnvdVersion is the version of E2B's protocol that is reported to clients.
	EnvdVersion = "0.6.13"
)

// RestoringFilesOption is a prctl option that only Cubby's gVisor runtime implements, and accepts only from the agent.
// With the argument 1 it raises the limit on the number of files, so that a snapshot over the limit is restored whole.
// With 0 it lowers the limit again, but not below the current number of files.
const RestoringFilesOption = 0x43554259

// MountVolumesOption is another such option. It mounts VolumesDir, if the host has just begun to serve that.
const MountVolumesOption = RestoringFilesOption + 1

var (
	GatewayMAC = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	GuestMAC   = net.HardwareAddr{2, 0, 0, 0, 0, 2}
)

// OwnsPort reports whether the agent listens on a port, which users then cannot use.
func OwnsPort(port int) bool {
	return port == ControlPort || port == EnvdPort || port == InterpreterPort
}
