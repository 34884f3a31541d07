package container

import (
	"maps"
	"os"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/util/apierr"
	"cubby/internal/util/osthread"
)

func (m *machine) Share(shares runtime.Shares) error {
	maps.Copy(m.shares, shares)
	return nil
}

func (m *machine) HasShares() bool { return len(m.shares) > 0 }

// Place mounts on the agent's behalf, since nothing in a container may mount.
func (m *machine) Place(paths map[string]string) error {
	for path, name := range paths {
		view, err := m.ids.View(m.shares[name])
		if err != nil {
			return err
		}
		err = osthread.RunDisposable(func() error { return m.mountInside(view, path) })
		view.Close()
		if err != nil {
			return apierr.New(apierr.Invalid, "a volume cannot be mounted at %q: %w", path, err)
		}
	}
	return nil
}

// mountInside resolves the path under the container's own root, so no symlink in it leads to the host.
func (m *machine) mountInside(view *os.File, path string) error {
	if err := m.Main.EnterMounts(); err != nil {
		return err
	}
	point, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	})
	if err != nil {
		return err
	}
	defer unix.Close(point)
	return unix.MoveMount(int(view.Fd()), "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}
