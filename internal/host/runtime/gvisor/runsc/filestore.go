package runsc

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sighandling"

	"cubby/internal/host/runtime/gvisor"
)

// gVisor's kernel reaches the filestore through mappings of its own, and takes
// them for memory that cannot fail. But a store into a hole, or into a shared
// block, raises SIGBUS when the host's disk is full. A handler for that signal
// sleeps and returns, so that the store is tried again until there is room.

// chunk is pgalloc's chunkInfo, as the handler reads it.
//
//nolint:unused // The handler is in assembly.
type chunk struct {
	mapping uintptr
	huge    bool
}

// chunkSize is pgalloc's, for each of the filestore's mappings.
const chunkSize = 1 << 30

// The handler's variables.
//
//nolint:unused // The handler is in assembly.
var (
	// filestoreChunks points to the filestore's own atomic.Pointer[[]chunk].
	filestoreChunks unsafe.Pointer
	diskRetries     *uint32
	nextBusHandler  uintptr
	retryInterval   = unix.NsecToTimespec(int64(gvisor.DiskRetryInterval))
)

// busHandler is called by the host's kernel, and never from Go.
//
//nolint:unused // The handler is in assembly.
func busHandler()

func addressOfBusHandler() uintptr

// retryFilestoreFaults installs the handler, which seccomp later forbids.
func retryFilestoreFaults(status *gvisor.Status) error {
	diskRetries = &status.DiskRetries
	return sighandling.ReplaceSignalHandler(unix.SIGBUS, addressOfBusHandler(), &nextBusHandler)
}

// guardFilestore keeps a full disk from ending the machine, from now on.
func guardFilestore(filestore *pgalloc.MemoryFile) error {
	chunks := private(reflect.ValueOf(filestore), "chunks")
	load, _ := chunks.Addr().Type().MethodByName("Load")
	theirs := load.Type.Out(0).Elem().Elem()
	if mapping, ok := theirs.FieldByName("mapping"); !ok || mapping.Offset != 0 || theirs.Size() != unsafe.Sizeof(chunk{}) {
		return errors.New("gVisor's list of a memory file's mappings has changed")
	}
	atomic.StorePointer(&filestoreChunks, chunks.Addr().UnsafePointer())
	if !filestore.IsAsyncLoading() {
		return nil
	}
	return reserveForLoading(filestore)
}

// reserveForLoading takes room for the pages that a restore has yet to load.
// gVisor ends a machine if one finds none, and by then its snapshot may be gone.
func reserveForLoading(filestore *pgalloc.MemoryFile) error {
	impl := reflect.ValueOf(filestore)
	lock := privatePointer[sync.Locker](impl, "mu")
	lock.Lock()
	segments := reflect.ValueOf(privatePointer[any](impl, "memAcct")).MethodByName("ExportSlice").Call(nil)[0]
	lock.Unlock()
	for _, segment := range segments.Seq2() {
		if !private(segment, "Value", "knownCommitted").Bool() {
			continue
		}
		start, end := int64(private(segment, "Start").Uint()), int64(private(segment, "End").Uint())
		err := error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			err = unix.Fallocate(filestore.FD(), 0, start, end-start)
		}
		if errors.Is(err, errors.ErrUnsupported) {
			return filestore.AwaitLoadAll()
		}
		if err != nil {
			return fmt.Errorf("taking room for the sandbox's files: %w", err)
		}
	}
	return nil
}
