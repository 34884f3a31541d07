// Package runsc is the only code that runs gVisor. It acts as runsc itself,
// as the processes that runsc starts, and as the driver that the server runs.
package runsc

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"gvisor.dev/gvisor/runsc/cli"
	"gvisor.dev/gvisor/runsc/cmd"
	"gvisor.dev/gvisor/runsc/cmd/sentry/sentrycmd"
	"gvisor.dev/gvisor/runsc/cmd/util"
	"gvisor.dev/gvisor/runsc/specutils"

	"cubby/internal/host/runtime/gvisor"
)

// RunIfAsked runs the role that the process's arguments name, and exits. It returns if they name none.
func RunIfAsked() {
	name := filepath.Base(os.Args[0])
	switch {
	case len(os.Args) == 4 && os.Args[1] == gvisor.DriverRole:
		os.Exit(drive(os.Args[2], []byte(os.Args[3])))
	case name == prewarmerName && len(os.Args) > 2:
		// The prewarmer would execute this same binary, so skip the exec.
		os.Args = os.Args[2:]
	case !strings.HasPrefix(name, "runsc") && os.Args[0] != specutils.ExePath:
		return
	}
	// In a build with cgo, gVisor's processes execute themselves again. Then the C
	// library must not register restartable sequences, which crash the stubs, nor
	// open a file to count CPUs for its arenas, which seccomp kills.
	_ = os.Setenv("GLIBC_TUNABLES", "glibc.pthread.rseq=0:glibc.malloc.arena_max=1")
	commands := map[util.SubCommand]string{
		new(sizedBoot): "", new(cmd.Gofer): "", new(sentrycmd.Umount): "",
		// Only the benchmark's baselines use these.
		new(cmd.Run): "", new(cmd.Checkpoint): "", new(cmd.Restore): "",
	}
	runtime.MemProfileRate = 0
	collectRarely()
	if !slices.Contains(os.Args, "--"+selfStartFlag) {
		trimLater()
	}
	cli.Run(nil, commands, nil)
}
