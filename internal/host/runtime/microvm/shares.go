package microvm

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/idmap"
	"cubby/internal/util/apierr"
)

const (
	sharesSocket = "shares.sock"
	sharedDir    = hostenv.Stage + "/shared"
)

var errSharesNeedBoot = apierr.New(apierr.Invalid,
	"a microVM gets its volumes only at a fresh boot, and its memory cannot be saved while it has one")

// fileServers are the two programs named virtiofsd: the current one, and the one that came
// with QEMU before 8. Neither lets the guest cache, since others write to a volume too.
var fileServers = [][]string{
	{
		"/usr/libexec/virtiofsd", "--shared-dir=" + sharedDir, "--cache=never", "--xattr",
		"--announce-submounts", "--inode-file-handles=never", "--log-level=error",
	},
	{"/usr/lib/qemu/virtiofsd", "-o", "source=" + sharedDir + ",cache=none,xattr,announce_submounts,log_level=err"},
}

// CheckFileServer returns an error if the host has no virtiofsd, which volumes in microVMs need.
func CheckFileServer() error {
	_, err := fileServer()
	return err
}

func fileServer() (*exec.Cmd, error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	// virtiofsd keeps open each file that the guest knows of, and cannot raise its own hard limit.
	common := []string{"--fd=3", fmt.Sprint("--rlimit-nofile=", min(files.Max, 1<<20))}
	for _, args := range fileServers {
		if unix.Access(args[0], unix.X_OK) == nil {
			return exec.Command(args[0], append(common, args[1:]...)...), nil
		}
	}
	return nil, errors.New("volumes in a microVM need virtiofsd: run `sudo apt-get install virtiofsd`")
}

// serveShares starts virtiofsd, and returns the VMM's connection to it.
// virtiofsd is root only in a user namespace, and confines itself to the shares.
func (m *machine) serveShares(shares runtime.Shares) (conn *os.File, pid int, err error) {
	cmd, err := fileServer()
	if err != nil {
		return nil, 0, unavailable(err)
	}
	listener, err := m.listen(sharesSocket)
	if err != nil {
		return nil, 0, err
	}
	defer listener.Close()
	ids := idmap.FileServer
	cmd.Env, cmd.Dir, cmd.ExtraFiles = []string{}, "/", []*os.File{listener}
	cmd.Stderr = m.Console
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:      true,
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWIPC | unix.CLONE_NEWNET,
		UidMappings: ids.Mapping(), GidMappings: ids.Mapping(), GidMappingsEnableSetgroups: true,
		Credential: &syscall.Credential{},
	}
	if err := m.Cgroup.StartAfter(func() error { return stageShares(shares, ids) }, cmd); err != nil {
		return nil, 0, fmt.Errorf("starting virtiofsd: %w", err)
	}
	pid = cmd.Process.Pid
	// Env.Watch reaps the process.
	_ = cmd.Process.Release()
	conn, err = m.dial(sharesSocket)
	return conn, pid, err
}

// stageShares leaves the folder itself to the host's root, so the guest can put nothing beside the shares.
func stageShares(shares runtime.Shares, ids idmap.Range) error {
	if err := hostenv.UnshareMounts(); err != nil {
		return err
	}
	for name, source := range shares {
		if err := ids.Show(source, filepath.Join(sharedDir, name)); err != nil {
			return err
		}
	}
	return nil
}

func (m *machine) HasShares() bool { return m.config.Shares }

func (m *machine) Share(runtime.Shares) error { return errSharesNeedBoot }
