package hostenv

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/storage/blockdev"
)

func TestNoDiskIsReservedOnACopyOnWriteFileSystem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "disk")
	var host unix.Statfs_t
	if err := errors.Join(os.WriteFile(path, nil, 0o600), unix.Statfs(path, &host)); err != nil {
		t.Fatal(err)
	}
	original := blockdev.CopyOnWriteTypes
	t.Cleanup(func() { blockdev.CopyOnWriteTypes = original })
	var env Env
	env.Reserved = true
	reserved := false
	options := runtime.Options{OnReserved: func() { reserved = true }}

	blockdev.CopyOnWriteTypes = []int64{host.Type}
	if err := env.ReserveDisk(path, options); !errors.Is(err, errCannotReserve) || reserved {
		t.Errorf("with copy-on-write: got %v, and reserved is %v", err, reserved)
	}
	blockdev.CopyOnWriteTypes = nil
	if err := env.ReserveDisk(path, options); err != nil || !reserved {
		t.Errorf("without copy-on-write: got %v, and reserved is %v", err, reserved)
	}
}
