package container

import (
	"fmt"

	"github.com/moby/profiles/seccomp"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/idmap"
	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
)

// capabilities are what sudo and package managers need, and apply only to the
// container's own ids. Docker also grants NET_RAW, MKNOD and AUDIT_WRITE.
var capabilities = []string{
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETGID", "CAP_SETUID",
	"CAP_SETPCAP", "CAP_SETFCAP", "CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT",
}

// newSpec names no network namespace and no cgroup: runc is started inside both.
func newSpec(size model.Size, ids idmap.Range) (spec *specs.Spec, err error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	mapping := []specs.LinuxIDMapping{{HostID: uint32(ids), Size: idmap.Size}}
	confined := []string{"nosuid", "nodev", "noexec"}
	spec = &specs.Spec{
		Version:  "1.0.2",
		Hostname: agentapi.Hostname,
		Root:     &specs.Root{Path: rootDir},
		Process: &specs.Process{
			Args:         []string{agentapi.BinaryPath, agentapi.Role},
			Env:          []string{agentapi.RuntimeVariable + "=" + agentapi.InContainer, "HOME=/"},
			Cwd:          "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_NOFILE", Soft: min(65536, files.Max), Hard: min(1<<20, files.Max)},
				// The container must not trigger the host's core dump handler.
				{Type: "RLIMIT_CORE"},
			},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc", Options: confined},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755", "size=4m"}},
			{
				Destination: "/dev/pts", Type: "devpts", Source: "devpts",
				Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=666", "mode=620", "gid=5", "max=256"},
			},
			// No process owns what is in a tmpfs, so no kill could free it: each has a size.
			{
				Destination: "/dev/shm", Type: "tmpfs", Source: "tmpfs",
				Options: []string{"nosuid", "nodev", "mode=1777", fmt.Sprintf("size=%dm", size.MemoryMB/2)},
			},
		},
		Linux: &specs.Linux{
			UIDMappings: mapping,
			GIDMappings: mapping,
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.UserNamespace}, {Type: specs.MountNamespace}, {Type: specs.PIDNamespace},
				{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.CgroupNamespace},
			},
			MaskedPaths: []string{
				"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/key-users",
				"/proc/kallsyms", "/proc/cmdline", "/proc/latency_stats", "/proc/sched_debug", "/proc/scsi",
				"/proc/timer_list", "/proc/timer_stats",
				// The loop devices in /sys/devices/virtual would name other sandboxes' files.
				"/sys/firmware", "/sys/devices/virtual/powercap", "/sys/devices/virtual/block",
			},
			ReadonlyPaths: []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"},
		},
	}
	spec.Linux.Seccomp, err = seccomp.GetDefaultProfile(spec)
	return spec, err
}
