//go:build privileged

package idmap_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/idmap"
	"cubby/internal/storage/blockdev"
	"cubby/internal/util/osthread"
)

func TestEachRangeSeesTheSameFilesAsItsOwn(t *testing.T) {
	// Not every file system that a temporary folder may be on can map ids.
	image := filepath.Join(t.TempDir(), "disk")
	if err := blockdev.Format(t.Context(), image, 16); err != nil {
		t.Fatal(err)
	}
	device, err := blockdev.Attach(image)
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	const disk, first, second = hostenv.Stage + "/disk", hostenv.Stage + "/first", hostenv.Stage + "/second"
	one, _ := idmap.Nth(0)
	other, _ := idmap.Nth(1)
	err = osthread.RunDisposable(func() error {
		if err := hostenv.UnshareMounts(); err != nil {
			return err
		}
		err := errors.Join(hostenv.Mount(device.Name(), disk, "ext4", 0, ""), one.Show(disk, first), other.Show(disk, second),
			os.WriteFile(disk+"/file", nil, 0o600), os.Chown(disk+"/file", 5, 5),
			os.Chown(first+"/file", int(one)+1000, int(one)+idmap.Size-1))
		for dir, root := range map[string]idmap.Range{disk: 0, first: one, second: other} {
			var stat unix.Stat_t
			err = errors.Join(err, unix.Stat(dir+"/file", &stat))
			if stat.Uid != uint32(root)+1000 || stat.Gid != uint32(root)+idmap.Size-1 {
				t.Errorf("in %s the owner is %#x:%#x", dir, stat.Uid, stat.Gid)
			}
		}
		if os.Chown(first+"/file", int(other), -1) == nil {
			t.Error("a file was given to an id of another range")
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
