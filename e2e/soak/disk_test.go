//go:build soak

package soak

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
	"cubby/internal/storage/blockdev"
)

// diskMB has space for the disks of all the clients' sandboxes. The image is sparse.
const diskMB = 80 << 10

// mountDisk makes a file system that can be filled without filling the host's.
func mountDisk(t *testing.T) string {
	dir, err := os.MkdirTemp("/var/tmp", "cubby-soak-")
	harness.Must(t, err)
	image, point := filepath.Join(dir, "disk"), filepath.Join(dir, "mounted")
	t.Cleanup(func() {
		_ = unix.Unmount(point, unix.MNT_DETACH) // It may not have got that far.
		harness.Must(t, os.RemoveAll(dir))
	})
	harness.Must(t, errors.Join(os.Chmod(dir, 0o755), os.Mkdir(point, 0o755), blockdev.Format(t.Context(), image, diskMB)))
	if out, err := exec.Command("mount", "-o", "loop,discard,noinit_itable", image, point).CombinedOutput(); err != nil {
		t.Fatalf("mount: %v: %s", err, out)
	}
	return point
}

// withFullDisk fills the disk for some seconds, and again whenever space is freed.
func (f *faults) withFullDisk(meanwhile func()) {
	defer f.fullDisk.begin()()
	f.record("disk filled")
	ballast, err := os.Create(filepath.Join(f.disk, "ballast"))
	harness.Must(f.t, err)
	defer func() { harness.Must(f.t, errors.Join(ballast.Close(), os.Remove(ballast.Name()))) }()
	var taken int64
	fill := func() {
		for piece := int64(1 << 30); piece >= 4096; {
			// Reserved blocks are never written, so they take no space in the image.
			if err := unix.Fallocate(int(ballast.Fd()), 0, taken, piece); errors.Is(err, unix.ENOSPC) {
				piece /= 2
			} else if !errors.Is(err, unix.EINTR) {
				harness.Must(f.t, err)
				taken += piece
			}
		}
	}
	fill()
	meanwhile()
	for range 2 + f.random.IntN(12) {
		fill()
		time.Sleep(500 * time.Millisecond)
	}
}
