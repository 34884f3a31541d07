package checksum

import (
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Version identifies a file's content by its metadata. Any write through the file system changes it.
type Version struct {
	Inode    uint64 `json:"inode"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"`
	// Changed is zero for a file with several hard links, since making and removing those moves it.
	Changed int64 `json:"changed"`
}

func VersionOf(file *os.File) (Version, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return Version{}, &os.PathError{Op: "stat", Path: file.Name(), Err: err}
	}
	version := Version{Inode: stat.Ino, Size: stat.Size, Modified: stat.Mtim.Nano()}
	if stat.Nlink == 1 {
		version.Changed = stat.Ctim.Nano()
	}
	return version, nil
}

// Is reports whether nothing wrote to the file between two versions.
func (v Version) Is(other Version) bool {
	if v.Changed == 0 || other.Changed == 0 {
		v.Changed, other.Changed = 0, 0
	}
	return v == other
}

// IsLarge reports whether the file is large enough that rereading it is worth avoiding.
func (v Version) IsLarge() bool { return v.Size >= 32<<20 }

// AwaitSettled reports whether any write from now on changes the version. A write in the same clock tick would not.
// With mayWait it waits for the next tick.
func (v Version) AwaitSettled(mayWait bool) bool {
	const longestTick = 10 * time.Millisecond
	latest := max(v.Modified, v.Changed)
	if latest%int64(time.Second) == 0 {
		// The file system may keep only whole seconds.
		latest += int64(time.Second)
	}
	for waited := time.Duration(0); ; waited += time.Millisecond {
		var now unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) == nil && now.Nano() > latest {
			return true
		}
		if !mayWait || waited > longestTick {
			return false
		}
		time.Sleep(time.Millisecond)
	}
}

// Evict drops from the page cache what it can of a file, so that the next read shows what the disk has.
func Evict(file *os.File) { _ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }

// IsCached reports whether the whole of a file is in the page cache, so that reading it would not touch the disk.
func IsCached(file *os.File, size int64) bool {
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(mapped) }()
	pages := make([]byte, (len(mapped)+os.Getpagesize()-1)/os.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(len(mapped)),
		uintptr(unsafe.Pointer(&pages[0])))
	return errno == 0 && !slices.ContainsFunc(pages, func(state byte) bool { return state&1 == 0 })
}
