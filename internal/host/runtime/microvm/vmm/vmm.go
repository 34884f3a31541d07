// Package vmm is all that the microvm runtime asks of a virtual machine monitor.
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
	// KeepRoom keeps the blocks that a guest discards from becoming holes in its disk's file.
	KeepRoom bool
	// Console takes the serial port's output, and the monitor's own complaints.
	Console *os.File
	// Tap is the network. Control is a listening Unix socket for a Control.
	// Shares is connected to a vhost-user file server. State is a pipe with what
	// Control.Save wrote, and leaves the machine stopped. Any of them may be nil.
	Tap, Control, Shares, State *os.File
}

// Monitor starts and controls machines.
type Monitor interface {
	// Check says what the host lacks, and how to mend it.
	Check() error
	// Command runs a machine, and ends when that halts. It will have no privilege,
	// no network, and of the host's files only /usr and BootDir.
	Command(Machine) (*exec.Cmd, error)
	// Connect takes over a connection to a machine's Control socket.
	Connect(ctx context.Context, conn *os.File) (Control, error)
}

// Control is one talk with a running monitor, which a guest may have taken over.
type Control interface {
	// Stop returns once the processors stand still and the disks' files are up to date.
	Stop() error
	// Save writes all of a stopped machine but its disks.
	Save(state io.Writer) error
	// Continue also waits for State to be read, and ends any Save that was given up.
	Continue() error
	// IsStalled reports whether the machine has stopped at a write that found no room. Continue tries it again.
	IsStalled() (bool, error)
	// HasFailedWrites reports whether the guest has been told of a failed write since the monitor started.
	HasFailedWrites() (bool, error)
	Close() error
}
