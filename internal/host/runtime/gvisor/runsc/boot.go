package runsc

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"strconv"
	"sync"
	_ "unsafe" // For go:linkname.

	"github.com/google/subcommands"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	"gvisor.dev/gvisor/runsc/cmd/sentry/sentrycmd"
	"gvisor.dev/gvisor/runsc/cmd/util"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/flag"

	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/host/runtime/gvisor/runsc/early"
	"cubby/internal/model"
)

// sizedBoot shows the guest the CPUs and memory in its OCI spec. gVisor would read
// them from a cgroup that it creates, and Cubby's cgroup is larger on purpose.
type sizedBoot struct {
	sentrycmd.Boot
	selfStart bool
}

func (b *sizedBoot) SetFlags(flags *flag.FlagSet) {
	b.Boot.SetFlags(flags)
	flags.BoolVar(&b.selfStart, selfStartFlag, false, "wait for a start message")
}

func (b *sizedBoot) Execute(ctx context.Context, flags *flag.FlagSet, args ...any) subcommands.ExitStatus {
	fd, _ := strconv.Atoi(flags.Lookup("spec-fd").Value.String())
	var spec specs.Spec
	if err := json.NewDecoder(io.NewSectionReader(borrowedFD(fd), 0, math.MaxInt64)).Decode(&spec); err != nil {
		return util.Errorf("reading the spec: %v", err)
	}
	for name, annotation := range map[string]string{"cpu-num": cpusAnnotation, "total-memory": memoryAnnotation} {
		if value, ok := spec.Annotations[annotation]; ok {
			if err := flags.Set(name, value); err != nil {
				return util.Errorf("setting %s: %v", name, err)
			}
		}
	}
	var status *gvisor.Status
	if memory, err := strconv.ParseInt(spec.Annotations[memoryAnnotation], 10, 64); err == nil {
		if status, err = shareStatus(); err == nil {
			err = extendKernel(model.Size{MemoryMB: int(memory >> 20)}, status)
		}
		if err != nil {
			return util.Errorf("extending the kernel: %v", err)
		}
	}
	if b.selfStart {
		if err := prepareSelfStart(flags, args[0].(*config.Config), status); err != nil {
			return util.Errorf("preparing the start: %v", err)
		}
	}
	return b.Boot.Execute(ctx, flags, args...)
}

// tracePoints guards a table that only trace sessions read, and that takes 6 ms to build.
//
//go:linkname tracePoints gvisor.dev/gvisor/pkg/sentry/seccheck.initOnce
var tracePoints sync.Once

func prepareSelfStart(flags *flag.FlagSet, conf *config.Config, status *gvisor.Status) error {
	tracePoints.Do(func() {})
	// Otherwise top would show the number of the descriptor that was executed.
	_ = os.WriteFile("/proc/self/comm", []byte("gvisor"), 0)
	var booted [2]int
	if err := unix.Pipe2(booted[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe2", err)
	}
	go selfStart(conf, os.NewFile(uintptr(booted[0]), "booted"), status)
	if err := flags.Set("start-sync-fd", strconv.Itoa(booted[1])); err != nil || config.CgoEnabled {
		return err
	}
	// Without cgo, the kernel can drop its capabilities on all threads, and need not execute itself again to lose them.
	systrap, err := platform.Lookup(platformName)
	platform.Register(platformName, unprivileged{systrap})
	return errors.Join(err, flags.Set("apply-caps", "true"), os.Setenv(early.UmountVariable, "1"))
}

// unprivileged keeps gVisor from retaining CAP_SYS_PTRACE, which systrap does not need for its own children.
type unprivileged struct{ platform.Constructor }

func (unprivileged) Requirements() platform.Requirements { return platform.Requirements{} }

// borrowedFD reads a descriptor without moving its offset or ever closing it.
type borrowedFD int

func (fd borrowedFD) ReadAt(buffer []byte, offset int64) (int, error) {
	length, err := unix.Pread(int(fd), buffer, offset)
	if err == nil && length < len(buffer) {
		err = io.EOF
	}
	return max(length, 0), err
}
