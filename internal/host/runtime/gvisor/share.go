package gvisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
)

// A machine has at most one mount of the host's, SharedDir, and the shares are mounted beneath it on the host.
//
// SharedDir is a read-only view of hostenv.PointsDir. If it were writable, a guest
// could fill the host's disk there, or put a symlink where the host will mount.

// sharesFile, beside saved memory, names the shares that the memory may refer to.
const sharesFile = "shares"

// makeShared mounts the shares before gVisor starts, since a restore looks up the files
// that were open in them. A saved share that is no longer wanted becomes an empty directory.
func (m *machine) makeShared(saved []string, shares runtime.Shares) error {
	points, shared := m.Path(hostenv.PointsDir), m.Path(SharedDir)
	if err := errors.Join(os.Mkdir(points, 0o700), os.Mkdir(shared, 0o700)); err != nil {
		return err
	}
	if err := unix.Mount(points, shared, "", unix.MS_BIND, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	const readOnly = unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV
	if err := unix.Mount("", shared, "", readOnly, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	for _, name := range saved {
		if err := os.Mkdir(filepath.Join(points, name), 0o755); err != nil {
			return err
		}
	}
	return m.mountShares(shares)
}

func (m *machine) Share(shares runtime.Shares) error {
	if !m.needsGofer || len(shares) == 0 {
		return m.mountShares(shares)
	}
	if err := m.makeShared(nil, shares); err != nil {
		return err
	}
	pid, gofer, err := m.kernel.StartGofer()
	if err != nil {
		return err
	}
	defer gofer.Close()
	m.needsGofer = false
	return errors.Join(m.WatchAlso(pid), m.kernel.Connect(gofer))
}

func (m *machine) mountShares(shares runtime.Shares) error {
	for name, source := range shares {
		point := filepath.Join(m.Dir, hostenv.PointsDir, name)
		if err := os.MkdirAll(point, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(source, point, "", unix.MS_BIND, ""); err != nil {
			return os.NewSyscallError("mount", err)
		}
	}
	return nil
}

func (m *machine) HasShares() bool { return len(m.ShareNames()) > 0 }

func (m *machine) saveShareNames(memory string) error {
	names := m.ShareNames()
	if memory == "" || len(names) == 0 {
		return nil
	}
	return os.WriteFile(filepath.Join(memory, sharesFile), []byte(strings.Join(names, "\n")), 0o600)
}

func savedShareNames(memory string) ([]string, error) {
	if memory == "" {
		return nil, nil
	}
	names, err := os.ReadFile(filepath.Join(memory, sharesFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return strings.Fields(string(names)), err
}

// lostFile matches gVisor's error for an open file that it cannot find at a restore or a save.
var lostFile = regexp.MustCompile(`(?:failed to walk |gofer\.dentry\()\\*"/?(\w+)(/.*?)?\\*"(?: of type|\)\.prepareSaveDead)`)

// asLostFile converts a failure that is due to a change in a share to a runtime.LostFileError.
func asLostFile(err error) error {
	if match := lostFile.FindStringSubmatch(fmt.Sprint(err)); match != nil {
		return &runtime.LostFileError{Share: match[1], Path: match[2]}
	}
	return err
}
