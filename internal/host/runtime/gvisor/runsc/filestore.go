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

// gVisor's kernel accesses the filestore through memory mappings, and assumes that a store cannot
// fail. But a store into a hole, or into a shared block, raises SIGBUS when the host's disk is full.
// A handler for that signal sleeps and returns, so that the store is retried until there is space.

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

// installBusHandler must run before gVisor's seccomp filter forbids changing signal handlers.
func installBusHandler(status *gvisor.Status) error {
	diskRetries = &status.DiskRetries
	return sighandling.ReplaceSignalHandler(unix.SIGBUS, addressOfBusHandler(), &nextBusHandler)
}

// protectFilestore tells the handler where the filestore is, so that a full disk no longer kills the machine.
func protectFilestore(filestore *pgalloc.MemoryFile) error {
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

// reserveForLoading allocates space for the pages that a restore has yet to load. gVisor
// kills the machine if loading a page fails, and by then its snapshot may be gone.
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
