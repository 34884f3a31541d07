package runsc

import (
	"time"
	_ "unsafe" // For go:linkname.

	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// On systrap's fast path, the kernel and the guest's threads spin while they wait for each other. That halves the
// time of a run of system calls. But while processes are being started, the spinners take the CPUs that those need.

// noFastPath keeps systrap from entering its fast path, which it leaves whenever the guest is idle.
// One goroutine of systrap's polls it, and a stale value only delays the change.
//
//go:linkname noFastPath gvisor.dev/gvisor/pkg/sentry/platform/systrap.neverEnableFastPath
var noFastPath bool

// startTime is longer than a small program takes to start and exit.
const startTime = 5 * time.Millisecond

// newExecWrapper keeps systrap from entering the fast path for a moment after each execve.
// With one CPU systrap has no fast path, and does not read the variable again.
func newExecWrapper() wrapper {
	allow := time.AfterFunc(time.Hour, func() { noFastPath = false })
	return func(exec kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			noFastPath = true
			allow.Reset(startTime)
			return exec(t, number, args)
		}
	}
}
