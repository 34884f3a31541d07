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

// driver prepares the machine's own build of Cubby to carry out one request.
func (m *machine) driver(verb string, request any) *exec.Cmd {
	encoded, _ := json.Marshal(request)
	return &exec.Cmd{
		Path: m.Binary,
		Args: []string{"cubby", DriverRole, verb, string(encoded)},
		Dir:  m.Dir,
		Env:  []string{},
		// A Ctrl-C meant for the server must not reach it.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
}

// hold runs a driver until it has answered. Calling release makes it let go.
func hold(ctx context.Context, cmd *exec.Cmd, answer any) (release func(), err error) {
	var complaint strings.Builder
	cmd.Stderr = &complaint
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
		err = json.Unmarshal(line, answer)
	}
	switch {
	case err == nil:
		return release, nil
	case ctx.Err() != nil:
		go release()
		return nil, context.Cause(ctx)
	}
	release()
	return nil, driverError(complaint.String(), errors.Join(exit, err))
}

// driverError prefers what the driver said to how it ended.
func driverError(said string, exit error) error {
	said = strings.TrimSpace(said)
	switch {
	case strings.Contains(said, syscall.ENOSPC.Error()):
		return errDiskFull
	case said != "":
		return errors.New(said)
	}
	return fmt.Errorf("gVisor's driver failed: %w", exit)
}

// GrowDescriptorTable makes room for 512 descriptors. While the file is open,
// children inherit the room, so gVisor's kernel need not wait for an RCU grace
// period to get it.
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
