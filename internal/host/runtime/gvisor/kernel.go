package gvisor

import (
	"context"
	"errors"
	"os"
	"os/exec"

	"cubby/internal/model"
)

// ErrKernelExited means that the reason is in the machine's log or on its console.
var ErrKernelExited = errors.New("gVisor's kernel exited")

// BootFunc starts the process of gVisor's kernel, and returns while it boots. Package runsc implements it.
// The server calls it for the machines of its own build, and a driver for those of any other.
type BootFunc func(BootOptions) (Kernel, error)

// BootOptions is all that is fixed when gVisor's kernel boots.
type BootOptions struct {
	// Dir is the machine's directory, and Binary the path of a program of the running build.
	Dir, Binary string
	Size        model.Size
	// Restores says that the kernel will be given saved memory.
	Restores bool
	// Network is the guest's network namespace.
	Network *os.File
	// Console receives the agent's error output.
	Console *os.File
	// AgentImage is the unlinked file in which a build keeps its agent's file system. The first boot fills it.
	AgentImage *os.File
	// Spawn starts cmd in the machine's cgroup, from a disposable thread on which it first runs prepare.
	Spawn func(prepare func() error, cmd *exec.Cmd) error
	// IsOneOfMany makes it worthwhile to compile the seccomp filter once for all kernels.
	IsOneOfMany bool
}

// Kernel is the starter's connection to a gVisor kernel. One that has not been started exits when that is closed.
type Kernel interface {
	PID() int
	// StartGofer starts gVisor's file server on SharedDir, for Start or Connect to use.
	StartGofer() (pid int, conn *os.File, err error)
	// Start runs the agent on ImageLink, or restores memory if that is not empty. It needs
	// a gofer if the memory was saved with SharedDir mounted, and must have none otherwise.
	Start(ctx context.Context, memory string, gofer *os.File) error
	// SharePages makes Start share the memory's pages, copy-on-write, with the other kernels
	// that restore it, provided that at least so many bytes can be shared.
	SharePages(least int64)
	// Connect lets the agent mount SharedDir, in a machine that was started with no gofer.
	Connect(gofer *os.File) error
	Close() error
}
