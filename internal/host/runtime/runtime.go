// Package runtime is what the lifecycle asks of an isolation technology.
package runtime

import (
	"context"
	"fmt"
	"io"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// UnavailableCode marks the error of a runtime that this host cannot run.
const UnavailableCode = "runtime_unavailable"

// Unavailable is that error.
func Unavailable(name string, cause error) error {
	return apierr.New(apierr.Invalid, "this host cannot run the runtime %s: %w", name, cause).WithCode(UnavailableCode)
}

// ErrEmulated refuses a machine whose spec has ForbidEmulation.
var ErrEmulated = apierr.New(apierr.Invalid, "the profile asks for the runtime %s, which here would be emulated and no hardware boundary: "+
	"use a host with KVM, or set allow-emulation in the profile", model.MicroVM).WithCode(UnavailableCode)

// Options describes a machine to start.
type Options struct {
	ID string
	// Binary is the path of the build of Cubby that runs the machine and is its
	// agent. With Memory, it must be the build that saved it.
	Binary string
	// Image is the path of the read-only EROFS root.
	Image        string
	Size         model.Size
	MaxProcesses int
	// Memory is a folder written by Machine.Save. Empty means a fresh boot.
	Memory string
	// AwaitChecked returns once Memory is known to be undamaged. The runtime may boot before it calls this, but not read Memory.
	AwaitChecked func() error
	// ForbidEmulation refuses a machine that would run in software.
	ForbidEmulation bool
	// IsCache says that Memory can be taken again, so a runtime should fail rather than make do with it.
	IsCache bool
	// OnlyFiles says that the machine is started just to save the files in Memory.
	// A runtime that can get at them without restoring the processes does so.
	OnlyFiles bool
	// Background makes the machine yield the CPU until Machine.Promote.
	Background bool
	// ReserveDisk takes room on the host for the whole disk. It is for a runtime with LateWrites.
	ReserveDisk bool
	// OnReserved is then called as soon as that is done.
	OnReserved func()
	// Shares are in place before any saved process runs. One that Memory had, and
	// that is not among them, shows as an empty folder.
	Shares Shares
}

// Shares are folders of the host, by the names that a machine sees them under in agent.VolumesDir.
type Shares map[string]string

// LostFileError says that memory cannot be saved or restored, since a process
// has a file of a share open that is no longer there.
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
	// LateWrites says that its disk is a sparse file that is written late, so the runtime must see that each write finds room.
	LateWrites bool
}

// Runtime starts machines. They outlive the server, and the next one adopts them.
type Runtime interface {
	Name() string
	Capabilities() Capabilities
	// Check says, by Unavailable, why this host cannot run the runtime and what to do about it.
	Check(ctx context.Context) error
	// Prepare checks, and fetches what the first Start would otherwise have to.
	Prepare(ctx context.Context) error
	// Start returns once the agent's process exists. A failure leaves nothing behind.
	Start(ctx context.Context, spec Options) (Machine, error)
	// Adopt takes over a machine of an earlier server, and fails if it has died.
	Adopt(id string) (Machine, error)
}

// SaveTarget says what Machine.Save writes. Both parts show the same instant.
type SaveTarget struct {
	// Memory is an existing folder for the whole state, files included.
	Memory string
	// Files takes the changes to the image, as the tar of an overlay's upper layer.
	Files io.Writer
}

// Usage is what a machine takes of the host.
type Usage struct {
	// Memory cannot be reclaimed; Cache can.
	Memory, Cache int64
	// Overhead is the part of Memory that is not charged to the guest. A restore takes about as much again while it lasts.
	Overhead int64
}

// MemoryKill is told which of a machine's process groups are about to be killed
// for passing its memory limit. They are stopped until it returns.
type MemoryKill func(processGroups []int32)

// Machine is one isolated kernel with the agent as its first process.
type Machine interface {
	Link() Link
	// Share adds to the shares of a running machine.
	Share(Shares) error
	// Place follows the agent's Mount, and does whatever of it the agent is not
	// allowed to. It is given the same map of paths to the names of shares.
	Place(paths map[string]string) error
	// HasShares also counts those that show as empty folders.
	HasShares() bool
	// Save halts the machine and writes its state. It stays halted until the
	// caller calls resume or dies; after an error it runs on.
	Save(ctx context.Context, saving SaveTarget) (resume func(), err error)
	// SaveCost is the host memory that a Save takes while it lasts, beyond Usage.
	SaveCost(memory bool) int64
	// KillLargest kills the process groups that together hold that many bytes, once hear has returned.
	// It gives errors.ErrUnsupported if the host cannot see into the machine.
	KillLargest(ctx context.Context, bytes int64, hear MemoryKill) error
	// IsEmulated reports whether it runs in software, with no hardware boundary.
	IsEmulated() bool
	// LacksDiskRoom reports whether its writes are being refused or held, since the host's disk is full.
	LacksDiskRoom() bool
	// Flush takes room on the host's disk for all that the machine has written, where the host can.
	Flush() error
	// HasLostWrites reports whether the host knows that some found no room.
	HasLostWrites() bool
	// HasReservedDisk reports whether it was started with ReserveDisk.
	HasReservedDisk() bool
	// SetHalted stops the machine where it is, or lets it go on. Adopt lets it go on too.
	SetHalted(bool)
	// Promote gives a background machine its fair share of the CPU.
	Promote() error
	// OnMemoryKill replaces the function that hears of kills for memory.
	OnMemoryKill(MemoryKill)
	CPUTime() (time.Duration, error)
	Usage() (Usage, error)
	// Done is closed when the machine has stopped, for whatever reason.
	Done() <-chan struct{}
	// Cause says why a machine stopped by itself. Call it before Destroy.
	Cause() string
	// Destroy kills the machine and removes every trace of it. It may be repeated.
	Destroy() error
	// Abandon lets go of the machine and leaves it running.
	Abandon()
}
