package gvisor

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
)

// smallState is the size below which reading a snapshot is faster than setting up a background load.
const smallState = 64 << 20

func (m *machine) Save(ctx context.Context, target model.SaveTarget) (resume func(), err error) {
	// A machine that waits for space cannot even be halted.
	if m.IsDiskFull() {
		return nil, errDiskFull
	}
	ctx, stop := hostenv.UntilFull(ctx, m.IsDiskFull, DiskRetryInterval, errDiskFull)
	defer stop()
	if err := m.saveShareNames(target.Memory); err != nil {
		return nil, err
	}
	// The driver inherits this lock. It keeps running when its request is
	// cancelled or its server dies, so the limit stays raised while the lock is held.
	lock, err := m.LockDir(syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := m.raiseLimit(); err != nil {
		return nil, err
	}
	if resume, err = m.save(ctx, target, lock); err != nil {
		return nil, asLostFile(err)
	}
	// The driver keeps running, but only to keep the machine halted.
	_ = syscall.Flock(int(lock.Fd()), syscall.LOCK_UN)
	return resume, nil
}

func (m *machine) save(ctx context.Context, target model.SaveTarget, lock *os.File) (func(), error) {
	usage, err := m.Usage()
	cmd := m.driver(VerbSave, SaveRequest{
		Memory:       target.Memory,
		OneStream:    err == nil && usage.Alone()+m.diskUsed() < smallState,
		Files:        target.Files != nil,
		MaxFileBytes: m.MaxFileBytes(),
	})
	if target.Files == nil {
		cmd.ExtraFiles = []*os.File{lock}
		return runDriver(ctx, cmd, new(any))
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd.ExtraFiles = []*os.File{writer, lock}
	copied := make(chan error)
	go func() {
		_, err := io.Copy(target.Files, reader)
		reader.Close()
		copied <- err
	}()
	resume, err := runDriver(ctx, cmd, new(any))
	writer.Close()
	if err != nil {
		reader.Close()
	}
	if copyErr := <-copied; copyErr != nil && !errors.Is(copyErr, os.ErrClosed) {
		if err == nil {
			resume()
		}
		return nil, copyErr
	}
	return resume, err
}
