// Package blockdev makes ext4 file systems in sparse files, copies such files,
// and puts them on loop devices.
package blockdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// BlockBytes is the size of a block, in file systems and devices alike.
const BlockBytes = 4096

// CheckFormatter returns an error if the host lacks mkfs.ext4.
func CheckFormatter() error {
	_, err := findFormatter()
	return err
}

func findFormatter() (string, error) {
	for _, name := range []string{"mkfs.ext4", "/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("mkfs.ext4 is missing on the host: install e2fsprogs")
}

// Format writes an empty file system to a new sparse file. Flags are more arguments for mkfs.ext4.
func Format(ctx context.Context, path string, sizeMB int, flags ...string) error {
	formatter, err := findFormatter()
	if err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, int64(sizeMB)<<20)); err != nil {
		return err
	}
	// A new sparse file reads as zeros, so nothing needs clearing.
	args := []string{
		"-q", "-F", "-b", fmt.Sprint(BlockBytes), "-I", "256", "-i", "8192",
		"-m", "0", "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1",
	}
	cmd := exec.CommandContext(ctx, formatter, append(append(args, flags...), path)...)
	cmd.Env = []string{"LC_ALL=C"}
	printed, err := cmd.CombinedOutput()
	switch {
	case err == nil:
		return nil
	case strings.Contains(strings.ToLower(string(printed)), syscall.ENOSPC.Error()):
		return syscall.ENOSPC
	}
	return fmt.Errorf("mkfs.ext4: %w: %s", err, strings.TrimSpace(string(printed)))
}
