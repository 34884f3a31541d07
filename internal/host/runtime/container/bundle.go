package container

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/proto/agentapi"
	"cubby/internal/util/layer"
)

// The bundle is in a mount namespace that only runc sees. The
// container's mapped root could not enter the data directory.
const (
	bundleDir = hostenv.Stage
	rootDir   = bundleDir + "/root"
)

// enterBundle leaves the calling thread in the namespaces that runc starts in.
func (m *machine) enterBundle(imageDevice, network *os.File) error {
	if err := hostenv.UnshareMounts(); err != nil {
		return err
	}
	if err := unix.Setns(int(network.Fd()), unix.CLONE_NEWNET); err != nil {
		return os.NewSyscallError("setns", err)
	}
	// The host owns the network namespace, so the container's root has no capability in it, not even to bind low ports.
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0); err != nil {
		return err
	}
	if err := m.mountRoot(imageDevice.Name()); err != nil {
		return err
	}
	// If runc cannot create a cgroup, it leaves the container in the one that Cubby
	// made. A cgroup of runc's would take 10 ms or more, and only runc could remove it.
	readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	if err := unix.MountSetattr(unix.AT_FDCWD, "/sys", unix.AT_RECURSIVE, readOnly); err != nil {
		return fmt.Errorf("making /sys read-only for runc: %w", err)
	}
	spec, err := newSpec(m.Size, m.ids)
	if err != nil {
		return err
	}
	return hostenv.WriteJSON(bundleDir+"/config.json", spec)
}

func (m *machine) mountRoot(imageDevice string) error {
	const image, disk = bundleDir + "/image", bundleDir + "/disk"
	const confined = unix.MS_NODEV | unix.MS_NOSUID
	root := int(m.ids)
	for _, step := range []func() error{
		func() error { return hostenv.Mount(imageDevice, image, "erofs", unix.MS_RDONLY, "") },
		func() error { return m.ids.Show(image, image) },
		func() error { return hostenv.Mount(m.disk.Device.Name(), disk, "ext4", unix.MS_NOATIME, "") },
		func() error { return m.ids.Show(disk, disk) },
		func() error { return layer.MountOverlay(image, disk, rootDir, root) },
		func() error {
			return unix.Mount("", rootDir, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NODEV|unix.MS_NOATIME, "")
		},
		func() error {
			return hostenv.Mount("sysfs", rootDir+"/sys", "sysfs", confined|unix.MS_NOEXEC|unix.MS_RDONLY, "")
		},
		func() error {
			options := fmt.Sprintf("mode=755,size=4m,uid=%d,gid=%[1]d", root)
			return hostenv.Mount("tmpfs", rootDir+agentapi.Dir, "tmpfs", confined, options)
		},
		func() error { return os.WriteFile(rootDir+agentapi.BinaryPath, nil, 0o755) },
		func() error { return hostenv.BindReadOnly(m.Binary, rootDir+agentapi.BinaryPath) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
