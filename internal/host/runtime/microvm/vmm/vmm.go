// Package vmm defines the interfaces that the microvm runtime needs from a virtual machine monitor (VMM).
package vmm

import (
	"context"
	"io"
	"os"
	"os/exec"
)

// Machine describes the hardware. Every device is virtio over MMIO.
type Machine struct {
	// Emulated runs the processors in software, and not on KVM.
	Emulated       bool
	CPUs, MemoryMB int
	// BootDir holds vmlayout's KernelFile and RamdiskFile, which anyone may read.
	BootDir   string
	Arguments []string
	// Disks are open for reading, or for writing too, in the order that the kernel must find them.
	Disks []*os.File
	// KeepAllocated keeps the blocks that a guest discards from becoming holes in its disk's file.
	KeepAllocated bool
	// Console receives the serial port's output, and the VMM's own errors.
	Console *os.File
	// Tap is the network. Control is a listening Unix socket for a Control.
	// Shares is connected to a vhost-user file server. State is a pipe with what
	// Control.Save wrote, and leaves the machine stopped. Any of them may be nil.
	Tap, Control, Shares, State *os.File
}

// Monitor starts and controls machines.
type Monitor interface {
	// Check returns an error that says what the host lacks, and how to fix that.
	Check() error
	// Command returns the command that runs a machine until it halts. The command will
	// have no privilege, no network, and of the host's files only /usr and BootDir.
	Command(Machine) (*exec.Cmd, error)
	// Connect takes over a connection to a machine's Control socket.
	Connect(ctx context.Context, conn *os.File) (Control, error)
}

// Control is one connection to a running VMM, which a guest may have taken over.
type Control interface {
	// Stop returns once the processors have stopped and the disks' files are up to date.
	Stop() error
	// Save writes all of a stopped machine but its disks.
	Save(state io.Writer) error
	// Continue lets the machine run. It first waits for State to be read, and cancels any unfinished Save.
	Continue() error
	// IsStalled reports whether the machine has stopped at a write that found no space. Continue retries the write.
	IsStalled() (bool, error)
	// HasFailedWrites reports whether the guest has seen a failed write since the VMM started.
	HasFailedWrites() (bool, error)
	Close() error
}
