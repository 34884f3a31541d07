package vm

import (
	"context"
	"errors"
	"os"
	"sync"
	"unsafe"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/spawn"
	"cubby/internal/proto/controlpb"
	"cubby/internal/util/layer"
)

// FIFREEZE and FITHAW from linux/fs.h; package unix lacks them.
const (
	freezeFileSystem = 0xC0045877
	thawFileSystem   = 0xC0045878
)

// Kernel implements cubby.control.v1.Kernel, by which the host controls the VM's Linux kernel.
type Kernel struct {
	upper   *os.File
	spawner *spawn.Spawner
	killed  chan []int32
	// freezeMu serialises Freeze and Wake.
	freezeMu sync.Mutex
}

// Freeze freezes the commands and the disk. It need not wait for the commands: from here on none returns to user
// space.
func (k *Kernel) Freeze(ctx context.Context, _ *controlpb.FreezeRequest) (*controlpb.FreezeResponse, error) {
	k.freezeMu.Lock()
	defer k.freezeMu.Unlock()
	// A host that has timed out may already have sent its Wake.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := writeSetting(commandsCgroup+"/cgroup.freeze", 1); err != nil {
		return nil, err
	}
	if err := unix.IoctlSetInt(int(k.upper.Fd()), freezeFileSystem, 0); err != nil && !errors.Is(err, unix.EBUSY) {
		return nil, os.NewSyscallError("freeze the disk", err)
	}
	return &controlpb.FreezeResponse{}, nil
}

// SaveFiles streams the overlay's upper layer. The disk must be frozen.
func (k *Kernel) SaveFiles(
	ctx context.Context, req *controlpb.SaveFilesRequest, stream *connect.ServerStream[controlpb.SaveFilesResponse],
) error {
	return layer.Write(ctx, chunkWriter{stream}, k.upper, req.GetMaxBytes())
}

type chunkWriter struct {
	stream *connect.ServerStream[controlpb.SaveFilesResponse]
}

func (w chunkWriter) Write(chunk []byte) (int, error) {
	return len(chunk), w.stream.Send(&controlpb.SaveFilesResponse{Chunk: chunk})
}

// Wake sets the clock, reseeds the random generator and thaws the commands. If reseeding fails they stay frozen.
func (k *Kernel) Wake(_ context.Context, req *controlpb.WakeRequest) (*controlpb.WakeResponse, error) {
	k.freezeMu.Lock()
	defer k.freezeMu.Unlock()
	now := unix.NsecToTimespec(req.GetUnixNanos())
	if err := errors.Join(unix.ClockSettime(unix.CLOCK_REALTIME, &now), reseed(req.GetSeed())); err != nil {
		return nil, err
	}
	if req.GetModulesReplaced() {
		// The cached pages of the modules disk are stale. If the disk is for another kernel version, no module will
		// load.
		_ = unix.Unmount(modulesDir, unix.MNT_DETACH)
		_ = mountModules(modulesDir)
	}
	// The ioctl fails if the disk is not frozen.
	_ = unix.IoctlSetInt(int(k.upper.Fd()), thawFileSystem, 0)
	return &controlpb.WakeResponse{}, writeSetting(commandsCgroup+"/cgroup.freeze", 0)
}

// reseed does what random(4) describes. Merely adding the seed would leave the
// generator's key as it is for up to a minute.
func reseed(seed []byte) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	var pool struct {
		bits, bytes int32
		seed        [64]byte
	}
	pool.bytes = int32(copy(pool.seed[:], seed))
	pool.bits = 8 * pool.bytes
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool)))
	if errno != 0 {
		return os.NewSyscallError("add entropy", errno)
	}
	return os.NewSyscallError("reseed", unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0))
}

// AwaitMemoryKill blocks until the OOM watcher kills something. Each kill is reported once.
func (k *Kernel) AwaitMemoryKill(
	ctx context.Context, _ *controlpb.AwaitMemoryKillRequest,
) (*controlpb.AwaitMemoryKillResponse, error) {
	select {
	case groups := <-k.killed:
		return &controlpb.AwaitMemoryKillResponse{ProcessGroups: groups}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
