// Package runtime defines the interfaces that the sandbox lifecycle needs from an
// isolation technology. The packages gvisor, container and microvm implement them.
package runtime

import (
	"context"
	"fmt"
	"net"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// UnavailableCode marks the error of a runtime that this host cannot run.
const UnavailableCode = "runtime_unavailable"

// Unavailable returns an error with UnavailableCode.
func Unavailable(name string, cause error) error {
	return apierr.New(apierr.Invalid, "this host cannot run the runtime %s: %w", name, cause).WithCode(UnavailableCode)
}

// ErrEmulated rejects a machine whose Options have ForbidEmulation.
var ErrEmulated = apierr.New(apierr.Invalid,
	"the profile asks for the runtime %s, which here would be emulated and no hardware boundary: "+
		"use a host with KVM, or set allow-emulation in the profile", model.MicroVM).WithCode(UnavailableCode)

// Options describes a machine to start.
type Options struct {
	ID string
	// Binary is the path of the Cubby binary that drives the machine and runs
	// as its agent. With Memory, it must be the binary that saved the snapshot.
	Binary string
	// Image is the path of the read-only EROFS root.
	Image        string
	Size         model.Size
	MaxProcesses int
	// Memory is a folder written by Machine.Save. Empty means a fresh boot.
	Memory string
	// AwaitChecked returns once Memory has passed its checksum. The runtime
	// may boot before calling it, but must not read Memory.
	AwaitChecked func() error
	// ForbidEmulation fails the start if the machine would run under software emulation.
	ForbidEmulation bool
	// IsCache means that Memory can be recreated, so a runtime should fail rather than restore an outdated snapshot.
	IsCache bool
	// Siblings is how many other machines are being restored from Memory along with this one, if that is known.
	Siblings int
	// OnlyFiles means that the machine is started only to save the files in Memory.
	// A runtime that can read them without restoring the processes does so.
	OnlyFiles bool
	// Background makes the machine yield the CPU until Machine.Promote.
	Background bool
	// Promoted, if not nil, promotes a background machine when it ends, even in the middle of the start.
	Promoted context.Context
	// ReserveDisk preallocates the whole disk on the host. It is for a runtime with LateWrites.
	ReserveDisk bool
	// OnReserved is called as soon as the disk is preallocated.
	OnReserved func()
	// Shares are mounted before any restored process runs. A share that the
	// snapshot had, and that is missing here, appears as an empty folder.
	Shares Shares
}

// Shares maps names under agentapi.VolumesDir in the machine to folders of the host.
type Shares map[string]string

// LostFileError means that memory cannot be saved or restored, because a
// process has an open file in a share and that file has been removed.
type LostFileError struct{ Share, Path string }

func (e *LostFileError) Error() string {
	return fmt.Sprintf("a process has %q of %s open, which is gone", e.Path, e.Share)
}

// Capabilities says what a runtime can do beyond running commands and saving files.
type Capabilities struct {
	MemorySnapshots bool
	// SharesNeedBoot says that a machine gets its shares only at a fresh boot,
	// and that its memory cannot be saved if it has any.
	SharesNeedBoot bool
	// LateWrites means that the disk is a sparse file with delayed writeback,
	// so the runtime must ensure that the host has space for each write.
	LateWrites bool
}

// Runtime starts machines. They outlive the server, and the next one adopts them.
type Runtime interface {
	Capabilities() Capabilities
	// Check returns an Unavailable error that says why this host cannot run the runtime, and how to fix that.
	Check(ctx context.Context) error
	// Prepare calls Check, and downloads what the first Start would otherwise wait for.
	Prepare(ctx context.Context) error
	// Start returns once the agent's process exists. A failure leaves nothing behind.
	Start(ctx context.Context, spec Options) (Machine, error)
	// Adopt takes over a machine that an earlier server started. It fails if the machine has died.
	Adopt(id string) (Machine, error)
}

// Prebooter is a Runtime whose kernel can boot before it is known which memory it will restore.
type Prebooter interface {
	// Preboot uses the options ID, Binary, Size and MaxProcesses. Binary must be the server's own.
	Preboot(Options) (Spare, error)
}

// Spare is a kernel that has run no guest. It exits with the server.
type Spare interface {
	// Start is Runtime.Start, for options that agree with Preboot's and have Memory.
	Start(ctx context.Context, options Options) (Machine, error)
	Destroy() error
}

// Usage is the host memory that a machine uses.
type Usage struct {
	// Memory cannot be reclaimed; Cache can.
	Memory, Cache int64
	// Overhead is the part of Memory that is not charged to the guest. A restore temporarily needs about as much again.
	Overhead int64
	// Saved is how much less Memory is because the machine shares pages with others, each of which counts an equal
	// part of them. It is negative once the guest has less of those pages than its part.
	Saved int64
}

// Alone returns what Memory would be with no sharing. The guest sees that much, a save writes it, and a resume needs it.
func (u Usage) Alone() int64 { return u.Memory + u.Saved }

// MemoryKill is called with the process groups that are about to be killed for
// exceeding the machine's memory limit. The groups stay stopped until it returns.
type MemoryKill func(processGroups []int32)

// Machine is one isolated kernel with the agent as its first process.
type Machine interface {
	Link() Link
	// Share adds to the shares of a running machine.
	Share(Shares) error
	// Place runs after the agent's Mount RPC, and makes the mounts that the agent is
	// not allowed to make. Like that RPC, it takes a map from paths to share names.
	Place(paths map[string]string) error
	// HasShares reports whether the machine has any share, including one that appears as an empty folder.
	HasShares() bool
	// Save halts the machine and writes its state. The machine stays halted
	// until the caller calls resume or dies. After an error it keeps running.
	Save(ctx context.Context, target model.SaveTarget) (resume func(), err error)
	// SaveCost returns the host memory that a Save temporarily needs, on top of Usage.
	SaveCost(memory bool) int64
	// KillLargest kills the largest process groups until they add up to bytes, after calling
	// notify. It returns errors.ErrUnsupported if the host cannot see the machine's processes.
	KillLargest(ctx context.Context, bytes int64, notify MemoryKill) error
	// IsEmulated reports whether the machine runs under software emulation, with no hardware boundary.
	IsEmulated() bool
	// IsDiskFull reports whether the machine's writes fail or block because the host's disk is full.
	IsDiskFull() bool
	// Flush allocates space on the host's disk for all that the machine has written, where the host can.
	Flush() error
	// HasLostWrites reports whether any write is known to have been lost for lack of space.
	HasLostWrites() bool
	// HasReservedDisk reports whether the machine was started with ReserveDisk.
	HasReservedDisk() bool
	// SetHalted freezes or unfreezes the machine. Adopt also unfreezes it.
	SetHalted(bool)
	// Promote gives a background machine its fair share of the CPU.
	Promote() error
	// Freeze returns once no process of the machine runs, not even one that only computes, until Thaw.
	// It is for a machine that was restored and is not in use yet.
	Freeze(ctx context.Context) error
	Thaw()
	// OnMemoryKill replaces the callback for out-of-memory kills.
	OnMemoryKill(MemoryKill)
	CPUTime() (time.Duration, error)
	Usage() (Usage, error)
	// Done is closed when the machine has stopped, for whatever reason.
	Done() <-chan struct{}
	// Cause says why a machine stopped by itself. Call it before Destroy.
	Cause() string
	// KillProcesses returns once no more of the machine's code can run. It does not wait for the processes to exit.
	KillProcesses() error
	// Destroy kills the machine and removes every trace of it. It is idempotent.
	Destroy() error
	// Abandon releases the server's handles and leaves the machine running.
	Abandon()
}

// Link is the host's end of a machine's only network connection.
type Link interface {
	// Dial connects to a TCP port of the machine.
	Dial(ctx context.Context, port int) (Conn, error)
	// InGateway runs work in the network namespace of the machine's gateway. Sockets created by work stay there.
	InGateway(work func() error) error
	// Cut closes the open connections, and allows new ones.
	Cut()
	// SetShut(true) closes the open connections and rejects new ones until SetShut(false).
	SetShut(shut bool)
}

// Conn is a TCP connection to a machine.
type Conn interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}
