package runsc

import (
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/model"
)

// wrapper changes what a system call does.
type wrapper func(kernel.SyscallFn) kernel.SyscallFn

// extendKernel adds Cubby's own behaviour to gVisor's kernel, in its process and before it boots or is restored.
func extendKernel(size model.Size, status *gvisor.Status) error {
	registerSaveHooks()
	manageHeap(gvisor.HeapAllowance(size), status)
	if err := installBusHandler(status); err != nil {
		return err
	}
	if err := tuneSystrap(); err != nil {
		return err
	}

	root := new(rootFS)
	limit := &fileLimit{root: root, limit: gvisor.MaxFiles(size)}
	whiteouts := &whiteouts{root: root}
	wrapRename := func(rename kernel.SyscallFn) kernel.SyscallFn { return limit.wrapRemoval(whiteouts.wrapRename(rename)) }
	wrappers := map[string]wrapper{
		"rename": wrapRename, "renameat": wrapRename, "renameat2": wrapRename,
		"unlink": limit.wrapRemoval, "unlinkat": limit.wrapRemoval,
		"mknod": limit.wrapMknod(1), "mknodat": limit.wrapMknod(2),
		"sysinfo": wrapSysinfo,
		"link":    limit.wrapLink, "linkat": limit.wrapLink,
		"prctl": func(prctl kernel.SyscallFn) kernel.SyscallFn { return limit.wrapPrctl(wrapMountVolumes(prctl)) },
	}
	// gVisor does not expose its kernel object, so it is taken from the guest's first system call.
	var first sync.Once
	attach := func(t *kernel.Task) {
		addSaveHooks(t.Kernel())
		if err := root.find(t); err != nil {
			fail(err)
		}
		if err := protectFilestore(root.filestore); err != nil {
			fail(err)
		}
		if err := limit.impose(t); err != nil {
			fail(err)
		}
	}
	for _, table := range kernel.SyscallTables() {
		for number, call := range table.Table {
			next := call.Fn
			if wrap := wrappers[call.Name]; wrap != nil {
				next = wrap(next)
			}
			call.Fn = func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
				first.Do(func() { attach(t) })
				return next(t, number, args)
			}
			table.Table[number] = call
		}
		table.Init()
	}
	return nil
}

// fail exits before the agent has responded, so that the machine's start fails.
func fail(err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func shareStatus() (*gvisor.Status, error) {
	const size = int(unsafe.Sizeof(gvisor.Status{}))
	// The memfd stays open, for the server to find.
	fd, err := unix.MemfdCreate(gvisor.StatusName, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		return nil, os.NewSyscallError("ftruncate", err)
	}
	page, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return (*gvisor.Status)(unsafe.Pointer(&page[0])), nil
}
