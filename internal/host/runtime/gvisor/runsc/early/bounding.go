//go:build !cgo

package early

import (
	"os"
	"syscall"
)

// These are not in package syscall.
const (
	capSetPCap      = 8
	prCapAmbient    = 47
	prAmbientLower  = 3
	maxCapabilities = 64
)

// gVisor empties the bounding set with one signal to each thread for each capability, in 6 ms, unless it lacks
// CAP_SETPCAP. Here one thread empties its own and gives that capability up, and an exec leaves only that thread.
func init() {
	if _, asked := syscall.Getenv(BoundingVariable); !asked {
		return
	}
	for capability := range uintptr(maxCapabilities) {
		if errno := prctl(syscall.PR_CAPBSET_DROP, capability, 0); errno != 0 && errno != syscall.EINVAL {
			panic(os.NewSyscallError("emptying the bounding set", errno))
		}
	}
	if errno := prctl(prCapAmbient, prAmbientLower, capSetPCap); errno != 0 {
		panic(os.NewSyscallError("giving up CAP_SETPCAP", errno))
	}
	_ = syscall.Unsetenv(BoundingVariable) // It never fails.
	panic(syscall.Exec("/proc/self/exe", os.Args, syscall.Environ()))
}

func prctl(option, first, second uintptr) syscall.Errno {
	_, _, errno := syscall.RawSyscall6(syscall.SYS_PRCTL, option, first, second, 0, 0, 0)
	return errno
}
