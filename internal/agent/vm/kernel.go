package vm

import (
	"context"
	"errors"
	"os"
	"sync"
	"unsafe"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/proto/controlpb"
	"cubby/internal/util/layer"
)

// From linux/fs.h; package unix lacks them.
const (
	freezeFileSystem = 0xC0045877
	thawFileSystem   = 0xC0045878
)

// Kernel serves the host's calls of the same name.
type Kernel struct {
	upper  *os.File
	killed chan []int32
	// freezing puts Freeze and Wake in order.
	freezing sync.Mutex
}

// Freeze need not wait for the commands: from here on none gets back from the kernel.
func (k *Kernel) Freeze(ctx context.Context, _ *connect.Request[controlpb.FreezeRequest]) (*connect.Response[controlpb.FreezeResponse], error) {
	k.freezing.Lock()
	defer k.freezing.Unlock()
	// A host that has given up may have sent its Wake already.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := setControl(commandsCgroup+"/cgroup.freeze", 1); err != nil {
		return nil, err
	}
	if err := unix.IoctlSetInt(int(k.upper.Fd()), freezeFileSystem, 0); err != nil && !errors.Is(err, unix.EBUSY) {
		return nil, os.NewSyscallError("freeze the disk", err)
	}
	return connect.NewResponse(&controlpb.FreezeResponse{}), nil
}

// SaveFiles sends the files of a disk that is frozen.
func (k *Kernel) SaveFiles(ctx context.Context, req *connect.Request[controlpb.SaveFilesRequest], stream *connect.ServerStream[controlpb.SaveFilesResponse]) error {
	return layer.Write(ctx, chunkWriter{stream}, k.upper, req.Msg.GetMaxBytes())
}

type chunkWriter struct {
	stream *connect.ServerStream[controlpb.SaveFilesResponse]
}

func (w chunkWriter) Write(chunk []byte) (int, error) {
	return len(chunk), w.stream.Send(&controlpb.SaveFilesResponse{Chunk: chunk})
}

// Wake leaves the commands frozen if it cannot give them a random state of their own.
func (k *Kernel) Wake(_ context.Context, req *connect.Request[controlpb.WakeRequest]) (*connect.Response[controlpb.WakeResponse], error) {
	k.freezing.Lock()
	defer k.freezing.Unlock()
	now := unix.NsecToTimespec(req.Msg.GetUnixNanos())
	if err := errors.Join(unix.ClockSettime(unix.CLOCK_REALTIME, &now), reseed(req.Msg.GetSeed())); err != nil {
		return nil, err
	}
	if req.Msg.GetModulesReplaced() {
		// What is cached of the disk is stale. If it is another kernel's, no module will load.
		_ = unix.Unmount(modulesDir, unix.MNT_DETACH)
		_ = mountModules(modulesDir)
	}
	// It fails if the disk is not frozen.
	_ = unix.IoctlSetInt(int(k.upper.Fd()), thawFileSystem, 0)
	return connect.NewResponse(&controlpb.WakeResponse{}), setControl(commandsCgroup+"/cgroup.freeze", 0)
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
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool))); errno != 0 {
		return os.NewSyscallError("add entropy", errno)
	}
	return os.NewSyscallError("reseed", unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0))
}

// AwaitMemoryKill reports each kill once.
func (k *Kernel) AwaitMemoryKill(ctx context.Context, _ *connect.Request[controlpb.AwaitMemoryKillRequest]) (*connect.Response[controlpb.AwaitMemoryKillResponse], error) {
	select {
	case groups := <-k.killed:
		return connect.NewResponse(&controlpb.AwaitMemoryKillResponse{ProcessGroups: groups}), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
