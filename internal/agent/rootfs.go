package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cubby/internal/proto/agentapi"
)

var networkFiles = map[string]string{
	"hosts":       "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t" + agentapi.Hostname + "\n",
	"hostname":    agentapi.Hostname + "\n",
	"resolv.conf": "nameserver " + agentapi.GatewayIP + "\n",
}

// moveTmpToDisk unmounts the tmpfs that gVisor puts on an empty /tmp. Files in a tmpfs would count as memory, and be
// missing from a filesystem snapshot.
func moveTmpToDisk(tmp string) error {
	const mode = fs.ModeDir | fs.ModeSticky | 0o777
	// Unmount fails if nothing is mounted there, which is fine.
	_ = unix.Unmount(tmp, unix.MNT_DETACH)
	if info, err := os.Stat(tmp); err == nil && info.Mode() == mode {
		return nil
	}
	if err := os.MkdirAll(tmp, mode); err != nil {
		return err
	}
	return os.Chmod(tmp, mode)
}

func writeNetworkFiles(etc string) error {
	err := os.MkdirAll(etc, 0o755)
	for name, content := range networkFiles {
		err = errors.Join(err, replaceFile(filepath.Join(etc, name), content))
	}
	return err
}

// replaceFile replaces a symlink rather than its target, and keeps the old file if the disk is full.
func replaceFile(path, content string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		if old, err := os.ReadFile(path); err == nil && string(old) == content {
			return nil
		}
	}
	staged := path + ".cubby"
	err := os.WriteFile(staged, []byte(content), 0o644)
	if err == nil {
		err = os.Rename(staged, path)
	}
	if err != nil {
		_ = os.Remove(staged)
	}
	return err
}
