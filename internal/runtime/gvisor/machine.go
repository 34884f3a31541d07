package gvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"cubby/internal/runtime"
	"cubby/internal/runtime/berth"
)

// smallState is read back sooner than loading it in the background could be set up.
const smallState = 64 << 20

type machine struct{ *berth.Berth }

func (m *machine) watch() error {
	if m.Watch() != nil {
		return errors.New(m.Cause())
	}
	go m.GuardMemory(m.stopLargest)
	return nil
}

func (m *machine) stopLargest(ctx context.Context, bytes int64) (groups []int32, kill func(), err error) {
	kill, err = hold(ctx, m.driver(VerbRelieve, RelieveRequest{Bytes: bytes}), &groups)
	return groups, kill, err
}

func (m *machine) KillLargest(ctx context.Context, bytes int64, hear runtime.MemoryKill) error {
	return berth.StopLargest(m.stopLargest).KillLargest(ctx, bytes, hear)
}

// SetHalted stops gVisor's kernel, without which a guest process can only compute.
// Unlike a driver's halt it takes no process, so it is quick for hundreds of machines.
func (m *machine) SetHalted(halted bool) { m.SetStopped(halted) }

// diskUsed measures the overlay's backing file, which has no name: only gVisor's kernel holds it.
func (m *machine) diskUsed() int64 {
	descriptors := fmt.Sprintf("/proc/%d/fd", m.PID)
	entries, _ := os.ReadDir(descriptors)
	for _, entry := range entries {
		path := filepath.Join(descriptors, entry.Name())
		var stat syscall.Stat_t
		if name, _ := os.Readlink(path); strings.Contains(name, "/runsc-filestore-") && syscall.Stat(path, &stat) == nil {
			return stat.Blocks * 512
		}
	}
	return 0
}

func (m *machine) Save(ctx context.Context, saving runtime.Saving) (func(), error) {
	if err := m.saveShareNames(saving.Memory); err != nil {
		return nil, err
	}
	resume, err := m.save(ctx, saving)
	return resume, blameShare(err)
}

func (m *machine) save(ctx context.Context, saving runtime.Saving) (func(), error) {
	usage, err := m.Usage()
	cmd := m.driver(VerbSave, SaveRequest{
		Memory:       saving.Memory,
		OneStream:    err == nil && usage.Memory+m.diskUsed() < smallState,
		Files:        saving.Files != nil,
		MaxFileBytes: m.MaxFileBytes(),
	})
	if saving.Files == nil {
		return hold(ctx, cmd, new(any))
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	cmd.ExtraFiles = []*os.File{writer}
	copied := make(chan error)
	go func() {
		_, err := io.Copy(saving.Files, reader)
		reader.Close()
		copied <- err
	}()
	resume, err := hold(ctx, cmd, new(any))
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
	said := []string{berth.FirstLine(m.Console)}
	if log, err := os.Open(filepath.Join(m.Dir, LogFile)); err == nil {
		defer log.Close()
		said = append(said, berth.FirstLine(log))
	}
	return strings.Trim(strings.Join(said, "; "), "; ")
}
