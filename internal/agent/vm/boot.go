// Package vm is what the agent does as init of a microVM: the set-up that a container runtime would otherwise do, and
// the control of the Linux kernel that the host cannot do from outside.
package vm

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/spawn"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/vmlayout"
	"cubby/internal/util/layer"
)

const (
	// newRoot is where the sandbox's root is mounted while the agent's root is still the initial ramdisk.
	newRoot    = "/new"
	modulesDir = agentapi.Dir + "/kernel"
	cgroupRoot = "/sys/fs/cgroup"
	// commandsCgroup holds every command, and not the agent.
	commandsCgroup = cgroupRoot + "/cubby"

	confined = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

// Boot turns the initial ramdisk into a sandbox. It kills the spawner's commands when they exceed the memory limit.
func Boot(spawner *spawn.Spawner) (*Kernel, error) {
	memoryMB, err := strconv.ParseInt(os.Getenv(agentapi.MemoryVariable), 10, 64)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", agentapi.MemoryVariable, err)
	}
	upper, err := mountRoot()
	if err != nil {
		return nil, err
	}
	steps := []func() error{enterRoot, func() error { return mountSystem(memoryMB) }, mountShares, setLimits, configureNetwork}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	k := &Kernel{upper: upper, spawner: spawner, killed: make(chan []int32, 16)}
	return k, k.startOOMWatcher(memoryMB << 20)
}

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		// The error is ignored: a target that is a file already exists, and any other failure also fails the mount.
		_ = os.MkdirAll(m.target, 0o755)
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// mountRoot mounts the overlay and returns its upper directory, which has no path after enterRoot.
func mountRoot() (*os.File, error) {
	err := mountAll(
		mount{vmlayout.Image.Device(), "/image", "erofs", unix.MS_RDONLY, ""},
		// With discard, the host reclaims the space of deleted files, and snapshots do not include it.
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
		binary := mount{os.Args[0], newRoot + agentapi.BinaryPath, "", unix.MS_BIND, ""}
		err = errors.Join(mountAll(binary), mountModules(newRoot+modulesDir))
	}
	if err != nil {
		return nil, err
	}
	return os.Open("/disk/" + layer.UpperDir)
}

func mountModules(target string) error {
	return mountAll(mount{vmlayout.Modules.Device(), target, "erofs", unix.MS_RDONLY, ""})
}

// enterRoot moves the new root over the ramdisk's, since the kernel forbids user namespaces under a plain chroot.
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
		// Killing a process does not free a tmpfs, so each tmpfs has a size limit.
		mount{"tmpfs", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, fmt.Sprintf("mode=1777,size=%dm", memoryMB/2)})
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		err = errors.Join(err, os.Symlink("/proc/self/fd"+target, "/dev/"+name))
	}
	return errors.Join(err,
		unix.Sethostname([]byte(agentapi.Hostname)),
		// The image has no modules, so the kernel loads them from their own disk as it needs them.
		writeSetting("/proc/sys/kernel/modprobe", modulesDir+vmlayout.Modprobe),
		writeSetting(cgroupRoot+"/cgroup.subtree_control", "+cpu +memory +pids"),
		os.Mkdir(commandsCgroup, 0o755),
		mountAll(mount{commandsCgroup, agentapi.Dir + "/cgroup", "", unix.MS_BIND, ""}))
}

func mountShares() error {
	if os.Getenv(vmlayout.SharesVariable) == "" {
		return nil
	}
	return mountAll(mount{vmlayout.SharesTag, agentapi.VolumesDir, "virtiofs", unix.MS_NOSUID | unix.MS_NODEV, ""})
}

// setLimits overrides the limits that the kernel derives from the size of memory.
func setLimits() error {
	return errors.Join(
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 65536, Max: 1 << 20}),
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
		// The default reserves a twentieth of the memory for huge pages.
		writeSetting("/proc/sys/vm/min_free_kbytes", 8<<10),
		writeSetting("/proc/sys/kernel/threads-max", 1<<17),
		writeSetting("/proc/sys/fs/file-max", 1<<20))
}

func configureNetwork() error {
	device, err := netlink.LinkByName("eth0")
	if err != nil {
		return fmt.Errorf("find the network device: %w", err)
	}
	index, gateway := device.Attrs().Index, net.ParseIP(agentapi.GatewayIP)
	address := &net.IPNet{IP: net.ParseIP(agentapi.GuestIP), Mask: net.CIDRMask(agentapi.PrefixLength, 32)}
	neighbour := &netlink.Neigh{LinkIndex: index, IP: gateway, HardwareAddr: agentapi.GatewayMAC, State: netlink.NUD_PERMANENT}
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	return errors.Join(
		// The gateway carries no IPv6, so neighbour discovery would be wasted.
		writeSetting("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", 1),
		writeSetting("/proc/sys/net/ipv4/ip_unprivileged_port_start", 0),
		netlink.LinkSetUp(loopback),
		netlink.AddrAdd(device, &netlink.Addr{IPNet: address}),
		netlink.LinkSetUp(device),
		netlink.NeighSet(neighbour),
		netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: gateway}))
}

func writeSetting(path string, value any) error {
	return os.WriteFile(path, fmt.Append(nil, value), 0)
}
