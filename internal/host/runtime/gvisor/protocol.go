package gvisor

import (
	"syscall"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
)

// To save a machine, or to restore another build's memory, the server runs the machine's own Cubby binary as a driver,
// in the machine's directory, because a snapshot restores only under the binary that wrote it. Newer servers
// drive older binaries, so verbs, fields and file names here may be added but never renamed or removed.
//
// A driver that halts something prints one line of JSON, and undoes the
// halt when its input closes. So a server that dies leaves nothing halted.

// DriverRole is the first argument that makes the binary act as a driver.
const DriverRole = "gvisor-driver"

// The driver's second argument. The third is the request, in JSON.
const (
	// VerbStart takes a StartRequest, and writes PIDsFile.
	VerbStart = "start"
	// VerbSave takes a SaveRequest, and keeps the machine halted.
	VerbSave = "save"
	// VerbOOMKill takes an OOMKillRequest, and prints the process groups
	// that it has stopped. Closing its input kills them.
	VerbOOMKill = "relieve"
)

// Names in a machine's folder.
const (
	// ImageLink and BinaryLink are symlinks to the root image and the machine's Cubby binary.
	ImageLink  = "image"
	BinaryLink = "binary"
	// SharedDir is mounted in the machine, with whatever the host mounts beneath it.
	SharedDir = hostenv.SharedDir
	// PIDsFile lists the host processes that outlive the driver, gVisor's kernel first.
	PIDsFile = hostenv.PIDsFile
	// LogFile receives gVisor's fatal errors and panics.
	LogFile = "gvisor.log"
)

// PassedFD is the guest's network namespace for VerbStart, and receives the tar of files for VerbSave.
const PassedFD = 3

// AgentImageFD is BootOptions.AgentImage, for VerbStart.
const AgentImageFD = PassedFD + 1

// Signals to gVisor's kernel. It forwards no real-time signal to the guest, and older releases ignore these.
const (
	// TrimSignal asks the kernel to return its garbage to the host, and then to stay within HeapAllowance if it can.
	TrimSignal = syscall.Signal(44)
	// SaveSignal lets the kernel's heap grow freely, which makes a save quicker.
	SaveSignal = syscall.Signal(45)
	// RecountSignal asks the kernel to update Status.SharedPages.
	RecountSignal = syscall.Signal(46)
)

// SharedPagesName names the memfd that holds the pages which clones share. Each of their kernels has it open.
const SharedPagesName = "cubby-shared-pages"

// StatusName names a memfd of gVisor's kernel, which holds a Status.
const StatusName = "cubby-status"

// Status is what gVisor's kernel can report even when it is too stuck to respond to a driver.
type Status struct {
	// Trims counts the trims that TrimSignal requested and that have finished.
	Trims uint32
	// DiskRetries keeps rising while a store waits for space on the host's disk.
	DiskRetries uint32
	// SharedPages is how many of the guest's pages are shared with other clones. Recounts rises after each update of it.
	SharedPages, Recounts uint32
}

// StartRequest restores a machine from the directory Memory.
type StartRequest struct {
	Size   model.Size `json:"size"`
	Memory string     `json:"memory,omitempty"`
	// HadShares says that Memory was saved with SharedDir mounted.
	HadShares bool `json:"hadShares,omitempty"`
}

// SaveRequest names the parts to write.
type SaveRequest struct {
	Memory string `json:"memory,omitempty"`
	// OneStream writes the pages into the state file. In a separate file they can load
	// while the machine runs, but gVisor's 128 readers for that permanently cost 5 MB.
	OneStream bool `json:"oneStream,omitempty"`
	Files     bool `json:"files,omitempty"`
	// MaxFileBytes bounds the files' apparent size, which holes can make huge.
	MaxFileBytes int64 `json:"maxFileBytes,omitempty"`
}

// OOMKillRequest says how much memory to free.
type OOMKillRequest struct {
	Bytes int64 `json:"bytes"`
}
