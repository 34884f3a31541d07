package runsc

import (
	"sync/atomic"
	"time"
	_ "unsafe" // For go:linkname.

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/platform"
)

// Systrap has two ways to speed up a run of system calls. Each has a cost, so each waits for a number of switches,
// which are the guest's system calls and page faults.
const (
	// A thread's call sites are patched into jumps. Each patch copies a page, which a program that soon exits
	// does not gain back.
	patchingDelay = 256
	// On the fast path, the kernel and the guest's threads spin while they wait for each other. In a burst of
	// creates, that takes the CPUs that other sandboxes need. A machine's first command is about this long.
	fastPathDelay = 512
)

// maxFastPathDelay ends the wait for a machine that sits in a pool, whose first command is not part of such a burst.
const maxFastPathDelay = 250 * time.Millisecond

// noFastPath keeps systrap from entering its fast path.
// One goroutine of systrap's polls it, and a stale value only delays the change.
// With one CPU systrap has no fast path, and does not read the variable again.
//
//go:linkname noFastPath gvisor.dev/gvisor/pkg/sentry/platform/systrap.neverEnableFastPath
var noFastPath bool

// earlySwitches counts the switches of all threads, up to fastPathDelay.
var earlySwitches atomic.Int32

func countEarlySwitch() {
	switch earlySwitches.Add(1) {
	case 1:
		time.AfterFunc(maxFastPathDelay, func() { noFastPath = false })
	case fastPathDelay:
		noFastPath = false
	}
}

// tuneSystrap must be called before the kernel boots.
func tuneSystrap() error {
	systrap, err := platform.Lookup(platformName)
	platform.Register(platformName, tunedConstructor{systrap})
	return err
}

type tunedConstructor struct{ platform.Constructor }

func (c tunedConstructor) New(options platform.Options) (platform.Platform, error) {
	systrap, err := c.Constructor.New(options)
	noFastPath = true
	if shared := sharing.Load(); shared != nil {
		return sharingPlatform{tunedPlatform{systrap}, shared}, err
	}
	return tunedPlatform{systrap}, err
}

type tunedPlatform struct{ platform.Platform }

func (p tunedPlatform) NewContext(ctx context.Context) platform.Context {
	return &tunedThread{Context: p.Platform.NewContext(ctx), untilPatching: patchingDelay}
}

// tunedThread runs one thread of the guest. Only that thread's goroutine uses its fields.
type tunedThread struct {
	platform.Context
	untilPatching int
}

func (t *tunedThread) PrepareExecve() {
	t.untilPatching = patchingDelay
	t.Context.PrepareExecve()
}

func (t *tunedThread) Switch(
	ctx context.Context, mm platform.MemoryManager, registers *arch.Context64, cpu int32,
) (*linux.SignalInfo, hostarch.AccessType, error) {
	if noFastPath {
		countEarlySwitch()
	}
	if t.untilPatching > 0 {
		t.untilPatching--
		signal, access, err := t.Context.Switch(withoutTask{ctx}, mm, registers, cpu)
		if signal == nil || linux.Signal(signal.Signo) != linux.SIGILL {
			return signal, access, err
		}
		// A call that is restarted at a site which a parent or another thread has patched raises SIGILL.
		// Systrap needs the task to handle that, so the instruction is run again.
	}
	return t.Context.Switch(ctx, mm, registers, cpu)
}

// withoutTask hides the running task, without which systrap patches nothing.
type withoutTask struct{ context.Context }

func (c withoutTask) Value(key any) any {
	if key == kernel.CtxTask {
		return nil
	}
	return c.Context.Value(key)
}

// Warningf drops systrap's warning about the SIGILL that it could not handle.
func (withoutTask) Warningf(string, ...any) {}
