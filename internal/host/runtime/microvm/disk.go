package microvm

import (
	"context"
	"os"
	"path/filepath"
	"syscall"

	"cubby/internal/host/runtime/microvm/vmm"
	"cubby/internal/storage/blockdev"
)

func (m *machine) makeDisk(ctx context.Context, memory string) error {
	if memory == "" {
		return blockdev.MakeScratch(ctx, m.Path(diskFile), m.Size.DiskMB)
	}
	packed, err := os.Open(filepath.Join(memory, packedDiskFile))
	if err != nil {
		return err
	}
	defer packed.Close()
	return blockdev.Unpack(m.Path(diskFile), m.Size.DiskBytes(), packed)
}

// Flush relies on the agent, which syncs uploaded files before it responds.
func (m *machine) Flush() error {
	if m.HasLostWrites() {
		return syscall.ENOSPC
	}
	return nil
}

// HasLostWrites uses the VMM's count of writes that failed, for any cause but a full disk.
func (m *machine) HasLostWrites() bool {
	select {
	case m.saving <- struct{}{}:
		defer func() { <-m.saving }()
		ctx, cancel := context.WithTimeout(m.Alive, wakeTimeout)
		defer cancel()
		_ = m.control(ctx, m.queryLostWrites) // The next call retries.
	default:
		// A save is running. It queries the VMM itself, which serves one connection at a time.
	}
	return m.lostWrites.Load()
}

func (m *machine) queryLostWrites(control vmm.Control) error {
	failed, err := control.HasFailedWrites()
	if failed {
		m.lostWrites.Store(true)
	}
	return err
}
