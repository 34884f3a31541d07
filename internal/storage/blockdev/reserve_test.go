package blockdev

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestCopyOnWriteFileSystemsAreRecognized(t *testing.T) {
	for name, c := range map[string]struct {
		host unix.Statfs_t
		want bool
	}{
		"Btrfs":    {unix.Statfs_t{Type: unix.BTRFS_SUPER_MAGIC}, true},
		"bcachefs": {unix.Statfs_t{Type: unix.BCACHEFS_SUPER_MAGIC}, true},
		"ZFS":      {unix.Statfs_t{Type: 0x2fc12fc1}, true},
		"ext4":     {unix.Statfs_t{Type: unix.EXT4_SUPER_MAGIC}, false},
		"XFS":      {unix.Statfs_t{Type: unix.XFS_SUPER_MAGIC}, false},
	} {
		if got := CopiesOnWrite(&c.host); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
