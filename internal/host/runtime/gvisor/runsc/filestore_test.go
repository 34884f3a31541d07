package runsc

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safecopy"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"cubby/internal/host/runtime/gvisor"
)

// A file that is cut short raises the same signal as a full disk.
func TestOnlyStoresIntoTheFilestoreAreRetried(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	create := func(name string) *os.File {
		file, err := os.Create(filepath.Join(t.TempDir(), name))
		check(err)
		return file
	}
	backing, other := create("filestore"), create("other")
	defer other.Close()
	filestore, err := pgalloc.NewMemoryFile(backing, pgalloc.MemoryFileOpts{DiskBackedFile: true, DisableMemoryAccounting: true})
	check(err)
	status := new(gvisor.Status)
	check(errors.Join(installBusHandler(status), protectFilestore(filestore)))

	// The last page lies in a second mapping, made after protectFilestore.
	pages, err := filestore.Allocate(chunkSize+hostarch.PageSize, pgalloc.AllocOpts{})
	check(err)
	pages.Start = pages.End - hostarch.PageSize
	page, err := filestore.MapInternal(pages, hostarch.Write)
	check(errors.Join(err, backing.Truncate(0)))

	elsewhere, err := unix.Mmap(int(other.Fd()), 0, hostarch.PageSize, unix.PROT_WRITE, unix.MAP_SHARED)
	check(err)
	if _, err := safecopy.CopyOut(unsafe.Pointer(&elsewhere[0]), []byte("x")); !errors.As(err, new(safecopy.BusError)) {
		t.Errorf("a fault in another file gave %v", err)
	}

	// A garbage collection would wait for the store, and so keep the test from making space.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	stored := make(chan error)
	go func() {
		_, err := safemem.Copy(page.Head(), safemem.BlockFromSafeSlice([]byte("kept")))
		stored <- err
	}()
	for atomic.LoadUint32(&status.DiskRetries) < 2 {
		runtime.Gosched()
	}
	check(errors.Join(backing.Truncate(int64(pages.End)), <-stored))
	got := make([]byte, 4)
	if _, err := backing.ReadAt(got, int64(pages.Start)); err != nil || string(got) != "kept" {
		t.Errorf("the file holds %q, %v", got, err)
	}
}
