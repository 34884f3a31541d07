package microvm

import (
	"context"
	"os"
	"path/filepath"
	"syscall"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/microvm/vmm"
	"cubby/internal/storage/blockdev"
)

func (m *machine) diskPath() string { return filepath.Join(m.Dir, diskFile) }

func (m *machine) makeDisk(ctx context.Context, spec runtime.Options) error {
	if err := m.fillDisk(ctx, spec.Memory); err != nil {
		return err
	}
	return m.ReserveDisk(m.diskPath(), spec)
}

func (m *machine) fillDisk(ctx context.Context, memory string) error {
	if memory == "" {
		return blockdev.MakeScratch(ctx, m.diskPath(), m.Size.DiskMB)
	}
	packed, err := os.Open(filepath.Join(memory, packedDiskFile))
	if err != nil {
		return err
	}
	defer packed.Close()
	return blockdev.Unpack(m.diskPath(), m.Size.DiskBytes(), packed)
}

// Flush relies on the agent, which writes back the files that it is given before it answers.
func (m *machine) Flush() error {
	if m.HasLostWrites() {
		return syscall.ENOSPC
	}
	return nil
}

// HasLostWrites goes by the monitor's count of writes that failed, for any cause but a full disk.
func (m *machine) HasLostWrites() bool {
	select {
	case m.saving <- struct{}{}:
		defer func() { <-m.saving }()
		ctx, cancel := context.WithTimeout(m.Alive, wakeTimeout)
		defer cancel()
		_ = m.control(ctx, m.askOfLostWrites) // The next round asks again.
	default:
		// The monitor has one talk at a time, and a save asks by itself.
	}
	return m.lostWrites.Load()
}

func (m *machine) askOfLostWrites(control vmm.Control) error {
	failed, err := control.HasFailedWrites()
	if failed {
		m.lostWrites.Store(true)
	}
	return err
}
