package microvm

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/idmap"
	"cubby/internal/host/runtime/microvm/vmm"
)

const (
	kvmDevice = "/dev/kvm"
	// bootDirInJail is where the VMM sees vmm.Machine.BootDir.
	bootDirInJail = "/boot"
	ownNamespaces = unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWNET
)

// jailed returns the command that runs a machine, and a function to run first on
// the thread that starts it. A guest that takes over its VMM is then in empty
// namespaces, as a user who owns nothing, with only its own machine's descriptors.
func jailed(machine vmm.Machine) (cmd *exec.Cmd, enter func() error, err error) {
	bootDir := machine.BootDir
	machine.BootDir = bootDirInJail
	if cmd, err = monitor.Command(machine); err != nil {
		return nil, nil, err
	}
	cmd.Env, cmd.Dir = []string{}, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: ownNamespaces,
		Credential: &syscall.Credential{Uid: uint32(idmap.VMM), Gid: uint32(idmap.VMM)},
	}
	devices := []string{"/dev/null", "/dev/urandom"}
	if !machine.Emulated {
		devices = append(devices, kvmDevice)
	}
	return cmd, func() error {
		if err := hostenv.UnshareMounts(); err != nil {
			return err
		}
		if err := populateJail(hostenv.Stage, bootDir, devices); err != nil {
			return err
		}
		return enterJail(hostenv.Stage)
	}, nil
}

func populateJail(root, bootDir string, devices []string) error {
	err := errors.Join(os.Mkdir(root+"/dev", 0o755), os.Mkdir(root+bootDirInJail, 0o755),
		hostenv.BindReadOnly(bootDir, root+bootDirInJail))
	for _, path := range []string{"/usr", "/lib", "/lib64"} {
		switch target, linkErr := os.Readlink(path); {
		case linkErr == nil:
			err = errors.Join(err, os.Symlink(target, root+path))
		case !errors.Is(linkErr, fs.ErrNotExist):
			err = errors.Join(err, os.Mkdir(root+path, 0o755), hostenv.BindReadOnly(path, root+path))
		}
	}
	for _, path := range devices {
		var stat unix.Stat_t
		err = errors.Join(err, unix.Stat(path, &stat), unix.Mknod(root+path, unix.S_IFCHR|0o600, int(stat.Rdev)),
			os.Chown(root+path, int(idmap.VMM), 0))
	}
	return err
}

// enterJail uses pivot_root, since a chroot can be escaped.
func enterJail(root string) error {
	if err := errors.Join(unix.Chdir(root), unix.PivotRoot(".", ".")); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return errors.Join(
		unix.Unmount(".", unix.MNT_DETACH),
		unix.Chdir("/"),
		unix.Mount("", "/", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID, ""),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}
