package runsc

import (
	"fmt"
	"path"
	"path/filepath"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/runsc/specutils"

	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
)

const (
	cpusAnnotation   = "cubby.cpus"
	memoryAnnotation = "cubby.memory"
	// emptyRoot stands where OCI wants a root folder; the image takes its place.
	emptyRoot = "root"
	openFiles = 1 << 20
)

// agentPath is in a directory of its own, since an EROFS mount cannot be a single file.
const agentPath = agentapi.Dir + "/bin/agent"

var (
	agentMount     = specs.Mount{Destination: path.Dir(agentPath), Type: "erofs", Options: []string{"ro"}}
	noVolumesMount = specs.Mount{Destination: agentapi.VolumesDir, Type: "tmpfs", Options: []string{"ro", "mode=700", "size=4k"}}
)

func volumesMount(machineDir string) specs.Mount {
	return specs.Mount{
		Destination: agentapi.VolumesDir, Type: "bind", Source: filepath.Join(machineDir, gvisor.SharedDir),
		Options: []string{"rbind", "rw", "rslave"},
	}
}

func newSpec(size model.Size, mounts ...specs.Mount) *specs.Spec {
	// These capabilities apply only to the guest's own kernel, which holds nothing else.
	all := specutils.AllCapabilities()
	return &specs.Spec{
		Version:  specs.Version,
		Hostname: agentapi.Hostname,
		Root:     &specs.Root{Path: emptyRoot},
		Process: &specs.Process{
			Args:         []string{agentPath, agentapi.Role},
			Cwd:          "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: all.Bounding, Effective: all.Effective, Permitted: all.Permitted},
			Rlimits:      []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 65536, Hard: openFiles}},
		},
		Mounts: append([]specs.Mount{
			{Destination: "/proc", Type: "proc"},
			{Destination: "/sys", Type: "sysfs", Options: []string{"ro"}},

			{Destination: "/dev", Type: "dev"},
			{Destination: "/dev/pts", Type: "devpts"},
			// No process owns what is in a tmpfs, so no kill could free it: each has a size.
			{Destination: "/dev/shm", Type: "tmpfs", Options: []string{"mode=1777", fmt.Sprintf("size=%dm", size.MemoryMB/2)}},
			{Destination: agentapi.Dir, Type: "tmpfs", Options: []string{"mode=755", "size=4m"}},
		}, mounts...),
		Annotations: map[string]string{
			"dev.gvisor.spec.rootfs.source":  here + gvisor.ImageLink,
			"dev.gvisor.spec.rootfs.type":    "erofs",
			"dev.gvisor.spec.rootfs.overlay": "dir=" + here,
			"dev.gvisor.spec.rootfs.options": fmt.Sprintf("size=%dm", size.DiskMB),
			cpusAnnotation:                   fmt.Sprint(size.CPUs),
			memoryAnnotation:                 fmt.Sprint(size.MemoryBytes()),
		},
		Linux: &specs.Linux{RootfsPropagation: "rslave"},
	}
}
