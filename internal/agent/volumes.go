package agent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/controlpb"
)

// volumeMounts records the volumes that are bind-mounted. A memory snapshot carries it to the next sandbox.
type volumeMounts struct {
	// boundByHost is true in a container, where the agent may not mount and only creates the mount points.
	boundByHost bool

	mu sync.Mutex
	// shares maps a mount point to the name of its volume in agentapi.VolumesDir.
	shares map[string]string
}

// Mount makes the sandbox's volume mounts match the request.
func (s *server) Mount(_ context.Context, req *controlpb.MountRequest) (*controlpb.MountResponse, error) {
	mounts, wanted := &s.volumes, req.GetShares()
	mounts.mu.Lock()
	defer mounts.mu.Unlock()
	for path, share := range mounts.shares {
		if wanted[path] != share {
			// Unmount fails if a user has already unmounted the volume.
			_ = unix.Unmount(filepath.Join(s.root, path), unix.MNT_DETACH)
		}
	}
	// Other runtimes have the directory already, and refuse the option.
	_ = unix.Prctl(agentapi.MountVolumesOption, 0, 0, 0, 0)
	for path, share := range wanted {
		if mounts.shares[path] == share {
			continue
		}
		point := filepath.Join(s.root, path)
		err := makeMountPoint(point)
		if err == nil && !mounts.boundByHost {
			err = unix.Mount(filepath.Join(s.root, agentapi.VolumesDir, share), point, "", unix.MS_BIND, "")
		}
		if err != nil {
			return nil, rpc.Errorf(connect.CodeFailedPrecondition, "a volume cannot be mounted at %q: %v", path, err)
		}
	}
	mounts.shares = wanted
	return &controlpb.MountResponse{}, nil
}

// makeMountPoint creates missing directories with the owner of their parent, so that a user still owns all of their
// home.
func makeMountPoint(dir string) error {
	info, err := os.Stat(dir)
	switch {
	case err == nil && !info.IsDir():
		return errors.New("a file is in the way")
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := makeMountPoint(filepath.Dir(dir)); err != nil {
		return err
	}
	above, err := os.Stat(filepath.Dir(dir))
	if err != nil {
		return err
	}
	owner := above.Sys().(*syscall.Stat_t)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Chown(dir, int(owner.Uid), int(owner.Gid))
}
