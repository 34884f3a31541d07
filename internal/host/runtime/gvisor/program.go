package gvisor

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"syscall"
)

func (r *Runtime) writeSmallKernel() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.smallKernel != nil || r.config.SmallKernel == "" {
		return
	}
	var err error
	if r.smallKernel, err = writeProgram(r.config.OwnBinary+".gvisor", r.config.SmallKernel); err != nil {
		slog.Warn("cannot write the small build of gVisor, without which sandboxes start more slowly", "error", err)
	}
}

// programFor returns the path of the program that is the kernel and the driver of a binary's machines.
func (r *Runtime) programFor(binary string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.smallKernel == nil || binary != r.config.OwnBinary {
		return binary
	}
	// A child may have reused the number by the time that it executes, so this is not /proc/self.
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), r.smallKernel.Fd())
}

// writeProgram returns an unlinked, executable file, which needs no checksum and no garbage collection.
func writeProgram(path, content string) (*os.File, error) {
	// Linux does not execute a file that is open for writing, as it would be in a child that started meanwhile.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	written, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o555)
	if err != nil {
		return nil, err
	}
	defer written.Close()
	defer os.Remove(path)
	_, err = written.WriteString(content)
	// The user nobody executes it, whatever the umask.
	if err := errors.Join(err, written.Chmod(0o555), written.Sync()); err != nil {
		return nil, err
	}
	return os.Open(path)
}
