package gvisor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
)

// smallState is read back sooner than loading it in the background could be set up.
const smallState = 64 << 20

// exitTime is enough for killed processes to let go of what they held in gVisor's heap.
const exitTime = 500 * time.Millisecond

type machine struct {
	*hostenv.Env
	room       heapRoom
	statusPath atomic.Value
	// pastDiskRetries is the Status's count when it was last seen to stand still.
	pastDiskRetries atomic.Uint32
}

func (m *machine) watch() error {
	if m.Watch() != nil {
		return errors.New(m.Cause())
	}
	go m.takeRoomBack(0)
	go m.GuardMemoryBy(m.gauge, m.stopLargest)
	return nil
}

func (m *machine) stopLargest(ctx context.Context, bytes int64) (groups []int32, kill func(), err error) {
	release, err := hold(ctx, m.driver(VerbRelieve, RelieveRequest{Bytes: bytes}), &groups)
	return groups, func() {
		release()
		time.AfterFunc(exitTime, func() { m.Main.Signal(TrimSignal) })
	}, err
}

func (m *machine) KillLargest(ctx context.Context, bytes int64, hear runtime.MemoryKill) error {
	return hostenv.StopLargest(m.stopLargest).KillLargest(ctx, bytes, hear)
}

// SetHalted stops gVisor's kernel, without which a guest process can only compute.
// Unlike a driver's halt it takes no process, so it is quick for hundreds of machines.
func (m *machine) SetHalted(halted bool) { m.SetStopped(halted) }

func (m *machine) Save(ctx context.Context, saving runtime.SaveTarget) (resume func(), err error) {
	// A machine that waits for room cannot even be halted.
	if m.LacksDiskRoom() {
		return nil, errDiskFull
	}
	ctx, stop := m.untilDiskIsFull(ctx)
	defer stop()
	if err := m.saveShareNames(saving.Memory); err != nil {
		return nil, err
	}
	err = m.withRoomToSave(func(lock *os.File) (err error) {
		resume, err = m.save(ctx, saving, lock)
		return err
	})
	return resume, blameShare(err)
}

func (m *machine) save(ctx context.Context, saving runtime.SaveTarget, lock *os.File) (func(), error) {
	usage, err := m.Usage()
	cmd := m.driver(VerbSave, SaveRequest{
		Memory:       saving.Memory,
		OneStream:    err == nil && usage.Memory+m.diskUsed() < smallState,
		Files:        saving.Files != nil,
		MaxFileBytes: m.MaxFileBytes(),
	})
	if saving.Files == nil {
		cmd.ExtraFiles = []*os.File{lock}
		return hold(ctx, cmd, new(any))
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd.ExtraFiles = []*os.File{writer, lock}
	copied := make(chan error)
	go func() {
		_, err := io.Copy(saving.Files, reader)
		reader.Close()
		copied <- err
	}()
	resume, err := hold(ctx, cmd, new(any))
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

func (m *machine) Cause() string {
	return cmp.Or(m.LimitHit(), m.complaint(), "its kernel was stopped")
}

// complaint is what gVisor, the driver or the agent said before failing.
func (m *machine) complaint() string {
	said := []string{hostenv.FirstLine(m.Console)}
	if log, err := os.Open(filepath.Join(m.Dir, LogFile)); err == nil {
		defer log.Close()
		said = append(said, hostenv.FirstLine(log))
	}
	return strings.Trim(strings.Join(said, "; "), "; ")
}
