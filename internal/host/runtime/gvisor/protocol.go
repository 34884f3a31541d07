package gvisor

import (
	"syscall"

	"cubby/internal/host/runtime/hostenv"
)

// The server never calls gVisor itself. It runs the machine's own build of
// Cubby as a driver, in the machine's folder, because a snapshot restores only
// under the build that wrote it. Later servers drive earlier builds, so what is
// in this file only grows.
//
// A driver that halts something prints one line of JSON, and lets go when its
// input ends. So a server that dies leaves nothing halted.

// DriverRole is the first argument that makes the binary act as a driver.
const DriverRole = "gvisor-driver"

// The driver's second argument. The third is the request, in JSON.
const (
	// VerbStart takes a StartRequest, and writes PIDsFile.
	VerbStart = "start"
	// VerbSave takes a SaveRequest, and holds the machine.
	VerbSave = "save"
	// VerbRelieve takes a RelieveRequest, and prints the process groups that it
	// has stopped. Letting go kills them.
	VerbRelieve = "relieve"
)

// Names in a machine's folder.
const (
	// ImageLink and BinaryLink lead to the root image and the machine's build of Cubby.
	ImageLink  = "image"
	BinaryLink = "binary"
	// SharedDir is shown to the machine, with whatever the host mounts in it.
	SharedDir = hostenv.SharedDir
	// PIDsFile lists the host processes that outlive the driver, gVisor's kernel first.
	PIDsFile = hostenv.PIDsFile
	// LogFile takes gVisor's fatal errors and panics.
	LogFile = "gvisor.log"
)

// PassedFD is the guest's network namespace for VerbStart, and takes the tar of files for VerbSave.
const PassedFD = 3

// Signals to gVisor's kernel. It passes no real-time signal on to the guest, and
// a build that does not know these ignores them.
const (
	// TrimSignal asks it to give its garbage back to the host, and from then on to keep to HeapAllowance if it can.
	TrimSignal = syscall.Signal(44)
	// SaveSignal lets its heap grow freely, which makes a save quicker.
	SaveSignal = syscall.Signal(45)
)

// StatusName names a memfd of gVisor's kernel, which holds a Status.
const StatusName = "cubby-status"

// Status is what gVisor's kernel can tell even when it is too stuck to answer a driver.
type Status struct {
	// Trims counts those that TrimSignal has asked for and that are done.
	Trims uint32
	// DiskRetries keeps rising while a store waits for room on the host's disk.
	DiskRetries uint32
}

// SaveRequest names the parts to write.
type SaveRequest struct {
	Memory string `json:"memory,omitempty"`
	// OneStream writes the pages in line. Kept apart they can load while the
	// machine runs, but gVisor's 128 readers for that cost it 5 MB for good.
	OneStream bool `json:"oneStream,omitempty"`
	Files     bool `json:"files,omitempty"`
	// MaxFileBytes bounds the files' apparent size, which holes can make huge.
	MaxFileBytes int64 `json:"maxFileBytes,omitempty"`
}

// RelieveRequest says how much memory to free.
type RelieveRequest struct {
	Bytes int64 `json:"bytes"`
}
