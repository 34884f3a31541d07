// Package vm is what the agent does when it is the first process of a Linux
// kernel of its own: all that a container runtime would have done before it.
package vm

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/vmlayout"
	"cubby/internal/util/layer"
)

const (
	// newRoot is the sandbox's root while the initial ramdisk is still the agent's.
	newRoot    = "/new"
	modulesDir = agentapi.Dir + "/kernel"
	cgroupRoot = "/sys/fs/cgroup"
	// commandsCgroup holds every command, and not the agent.
	commandsCgroup = cgroupRoot + "/cubby"

	confined = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

// Boot turns the initial ramdisk into a sandbox. It calls kill for commands that take too much memory.
func Boot(kill func(groups []int32, limitBytes uint64)) (*Kernel, error) {
	memoryMB, err := strconv.ParseInt(os.Getenv(agentapi.MemoryVariable), 10, 64)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", agentapi.MemoryVariable, err)
	}
	upper, err := mountRoot()
	if err != nil {
		return nil, err
	}
	for _, step := range []func() error{enterRoot, func() error { return mountSystem(memoryMB) }, mountShares, setLimits, raiseNetwork} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	k := &Kernel{upper: upper, killed: make(chan []int32, 16)}
	return k, k.guardMemory(memoryMB<<20, kill)
}

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		// A target that is a file is there already, and one that cannot be made fails the mount.
		_ = os.MkdirAll(m.target, 0o755)
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// mountRoot returns the upper folder, which has no path once the root is entered.
func mountRoot() (*os.File, error) {
	err := mountAll(
		mount{vmlayout.Image.Device(), "/image", "erofs", unix.MS_RDONLY, ""},
		// With discard, the host gets back the room of a file that is removed, and a snapshot does not carry it.
		mount{vmlayout.Scratch.Device(), "/disk", "ext4", unix.MS_NOATIME, "noinit_itable,nobarrier,discard"})
	if err == nil {
		err = layer.MountOverlay("/image", "/disk", newRoot, 0)
	}
	if err == nil {
		err = mountAll(mount{"tmpfs", newRoot + agentapi.Dir, "tmpfs", 0, "mode=755,size=4m"})
	}
	if err == nil {
		err = os.WriteFile(newRoot+agentapi.BinaryPath, nil, 0o755)
	}
	if err == nil {
		err = errors.Join(mountAll(mount{os.Args[0], newRoot + agentapi.BinaryPath, "", unix.MS_BIND, ""}), mountModules(newRoot+modulesDir))
	}
	if err != nil {
		return nil, err
	}
	return os.Open("/disk/" + layer.UpperDir)
}

func mountModules(target string) error {
	return mountAll(mount{vmlayout.Modules.Device(), target, "erofs", unix.MS_RDONLY, ""})
}

// enterRoot moves the root onto the ramdisk's, since under a mere chroot the kernel refuses user namespaces.
func enterRoot() error {
	if err := unix.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return unix.Chdir("/")
}

func mountSystem(memoryMB int64) error {
	err := mountAll(
		mount{"proc", "/proc", "proc", confined, ""},
		mount{"sysfs", "/sys", "sysfs", confined, ""},
		mount{"cgroup2", cgroupRoot, "cgroup2", confined, ""},
		mount{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755,size=4m"},
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		// No process owns what is in a tmpfs, so no kill could free it: each has a size.
		mount{"tmpfs", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, fmt.Sprintf("mode=1777,size=%dm", memoryMB/2)})
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		err = errors.Join(err, os.Symlink("/proc/self/fd"+target, "/dev/"+name))
	}
	return errors.Join(err,
		unix.Sethostname([]byte(agentapi.Hostname)),
		// The image has no modules, so the kernel loads them from their own disk as it needs them.
		setControl("/proc/sys/kernel/modprobe", modulesDir+vmlayout.Modprobe),
		setControl(cgroupRoot+"/cgroup.subtree_control", "+cpu +memory +pids"),
		os.Mkdir(commandsCgroup, 0o755),
		mountAll(mount{commandsCgroup, agentapi.Dir + "/cgroup", "", unix.MS_BIND, ""}))
}

func mountShares() error {
	if os.Getenv(vmlayout.SharesVariable) == "" {
		return nil
	}
	return mountAll(mount{vmlayout.SharesTag, agentapi.VolumesDir, "virtiofs", unix.MS_NOSUID | unix.MS_NODEV, ""})
}

// setLimits replaces what the kernel derives from the size of its memory.
func setLimits() error {
	return errors.Join(
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 65536, Max: 1 << 20}),
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
		// For the sake of huge pages the kernel would keep a twentieth of the memory from the commands.
		setControl("/proc/sys/vm/min_free_kbytes", 8<<10),
		setControl("/proc/sys/kernel/threads-max", 1<<17),
		setControl("/proc/sys/fs/file-max", 1<<20))
}

func setControl(path string, value any) error {
	return os.WriteFile(path, fmt.Append(nil, value), 0)
}
