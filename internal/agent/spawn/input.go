package spawn

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
	"cubby/internal/proto/processpb"
)

// ErrInputClosed means that a process accepts no more input.
var ErrInputClosed = errors.New("stdin is closed, or was not enabled when the command started")

// Write writes to the process's stdin or terminal, and blocks while that is full. It returns the number of bytes
// written, even with an error.
func (p *Process) Write(ctx context.Context, data []byte) (int, error) {
	if p.input == nil {
		return 0, ErrInputClosed
	}
	if err := p.inputLock.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer p.inputLock.Release(1)
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = p.input.SetWriteDeadline(time.Now())
		close(interrupted)
	})
	n, err := p.input.Write(data)
	if !stop() {
		<-interrupted
		_ = p.input.SetWriteDeadline(time.Time{})
	}
	switch {
	case err == nil:
		return n, nil
	case ctx.Err() != nil:
		return n, ctx.Err()
	}
	return n, ErrInputClosed
}

// CloseInput closes the process's stdin. It is idempotent.
func (p *Process) CloseInput() error {
	if p.isTerminal {
		return rpc.Invalid("a terminal's input cannot be closed: send Ctrl+D (0x04) instead")
	}
	_ = p.input.Close()
	return nil
}

func (p *Process) Resize(terminal *processpb.PTY) error {
	if !p.isTerminal {
		return rpc.Invalid("process %d has no terminal to resize", p.pid)
	}
	size, err := windowSize(terminal)
	if err != nil {
		return err
	}
	raw, err := p.input.SyscallConn()
	if err != nil {
		return err
	}
	closedErr := raw.Control(func(fd uintptr) { err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, size) })
	return errors.Join(closedErr, err)
}
