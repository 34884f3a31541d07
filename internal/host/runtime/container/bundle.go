package container

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/proto/agentapi"
	"cubby/internal/util/layer"
)

// The bundle lies in mounts that only runc sees. Its mapped root could not reach into the data directory.
const (
	bundleDir = hostenv.Stage
	rootDir   = bundleDir + "/root"
)

// parts are what a bundle is made of.
type parts struct {
	image, network *os.File
}

func (p *parts) close() {
	p.image.Close()
	p.network.Close()
}

// enterBundle leaves the calling thread in the namespaces that runc starts in.
func (m *machine) enterBundle(from *parts) error {
	if err := hostenv.UnshareMounts(); err != nil {
		return err
	}
	if err := unix.Setns(int(from.network.Fd()), unix.CLONE_NEWNET); err != nil {
		return os.NewSyscallError("setns", err)
	}
	// The network is the host's to configure, so the container's root has no power in it, even over low ports.
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0); err != nil {
		return err
	}
	if err := m.mountRoot(from); err != nil {
		return err
	}
	// Finding that it cannot make a cgroup, runc leaves the container in ours.
	// Its own would take 10 ms or more, and only runc could remove them.
	if err := unix.MountSetattr(unix.AT_FDCWD, "/sys", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return fmt.Errorf("making /sys read-only for runc: %w", err)
	}
	spec, err := newSpec(m.Size, m.ids)
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(spec)
	return errors.Join(err, os.WriteFile(bundleDir+"/config.json", encoded, 0o600))
}

func (m *machine) mountRoot(from *parts) error {
	const image, disk = bundleDir + "/image", bundleDir + "/disk"
	const confined = unix.MS_NODEV | unix.MS_NOSUID
	root := int(m.ids)
	for _, step := range []func() error{
		func() error { return hostenv.Mount(from.image.Name(), image, "erofs", unix.MS_RDONLY, "") },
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
			return hostenv.Mount("tmpfs", rootDir+agentapi.Dir, "tmpfs", confined, fmt.Sprintf("mode=755,size=4m,uid=%d,gid=%[1]d", root))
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
