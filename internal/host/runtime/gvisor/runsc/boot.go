package runsc

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"strconv"

	"github.com/google/subcommands"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/runsc/cmd/sentry/sentrycmd"
	"gvisor.dev/gvisor/runsc/cmd/util"
	"gvisor.dev/gvisor/runsc/flag"

	"cubby/internal/model"
)

// sizedBoot shows the guest the CPUs and memory in its OCI spec. gVisor would read
// them from a cgroup that it creates, and Cubby's cgroup is larger on purpose.
type sizedBoot struct{ sentrycmd.Boot }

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
	if memory, err := strconv.ParseInt(spec.Annotations[memoryAnnotation], 10, 64); err == nil {
		if err := extendKernel(model.Size{MemoryMB: int(memory >> 20)}); err != nil {
			return util.Errorf("extending the kernel: %v", err)
		}
	}
	return b.Boot.Execute(ctx, flags, args...)
}

// borrowedFD reads a descriptor without moving its offset or ever closing it.
type borrowedFD int

func (fd borrowedFD) ReadAt(buffer []byte, offset int64) (int, error) {
	length, err := unix.Pread(int(fd), buffer, offset)
	if err == nil && length < len(buffer) {
		err = io.EOF
	}
	return max(length, 0), err
}
