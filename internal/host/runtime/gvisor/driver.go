package gvisor

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

var errDiskFull = fmt.Errorf("the host's disk is full: %w", syscall.ENOSPC)

// driver returns the command that runs one request in the machine's own Cubby binary.
func (m *machine) driver(verb string, request any) *exec.Cmd {
	encoded, _ := json.Marshal(request)
	return &exec.Cmd{
		Path: m.program,
		Args: []string{"cubby", DriverRole, verb, string(encoded)},
		Dir:  m.Dir,
		Env:  []string{},
		// A Ctrl-C meant for the server must not reach the driver.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
}

// runDriver starts a driver and decodes its response. The driver then
// waits, and undoes its halt when release is called.
func runDriver(ctx context.Context, cmd *exec.Cmd, response any) (release func(), err error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	var exit error
	release = func() {
		input.Close()
		exit = cmd.Wait()
	}
	// The driver is never killed: only it can undo what it has halted.
	defer context.AfterFunc(ctx, func() { output.Close() })()
	line, err := bufio.NewReader(output).ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, response)
	}
	switch {
	case err == nil:
		return release, nil
	case ctx.Err() != nil:
		go release()
		return nil, context.Cause(ctx)
	}
	release()
	return nil, driverError(stderr.String(), errors.Join(exit, err))
}

// driverError prefers the driver's error output to its exit status.
func driverError(printed string, exit error) error {
	printed = strings.TrimSpace(printed)
	switch {
	case strings.Contains(printed, syscall.ENOSPC.Error()):
		return errDiskFull
	case printed != "":
		return errors.New(printed)
	}
	return fmt.Errorf("gVisor failed: %w", exit)
}

// GrowDescriptorTable grows the descriptor table to 512 entries. While the file is open, children
// inherit that size, so gVisor's kernel need not wait for an RCU grace period to grow its own.
func GrowDescriptorTable() (*os.File, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	high, _, errno := syscall.Syscall(syscall.SYS_FCNTL, null.Fd(), syscall.F_DUPFD_CLOEXEC, 511)
	if errno != 0 {
		return nil, errno
	}
	return os.NewFile(high, os.DevNull), nil
}
