//go:build privileged

package blockdev

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/util/headroom"
	"cubby/internal/util/wait"
)

// thinHost is a disk of 10 GB on a small host. On tmpfs, a write outside what was reserved fails once that is full.
type thinHost struct {
	*Thin
	t    *testing.T
	dir  string
	disk string
}

func (h *thinHost) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func newThinHost(t *testing.T, sizeMB int) *thinHost {
	h := &thinHost{t: t, dir: t.TempDir()}
	h.must(unix.Mount("host", h.dir, "tmpfs", 0, "size=2g"))
	t.Cleanup(func() { _ = unix.Unmount(h.dir, unix.MNT_DETACH) })
	h.must(MakeThin(t.Context(), h.dir+"/image", sizeMB))
	h.reopen()
	t.Cleanup(func() { h.Close() })
	h.wantState(Enough)
	return h
}

func (h *thinHost) reopen() {
	next, err := OpenThin(h.dir + "/image")
	h.must(err)
	if h.Thin != nil {
		h.Close()
	}
	h.Thin, h.disk = next, fmt.Sprint("/proc/self/fd/", next.root.Fd())
}

func (h *thinHost) taken() int64 {
	var host unix.Statfs_t
	h.must(unix.Statfs(h.dir, &host))
	return int64(host.Blocks-host.Bfree) * host.Bsize
}

func (h *thinHost) leave(free int64) {
	h.must(unix.Mount("", h.dir, "", unix.MS_REMOUNT, fmt.Sprint("size=", h.taken()+free)))
}

func (h *thinHost) wantState(want SpaceState) {
	h.t.Helper()
	if got, err := h.Grow(); got != want || err != nil {
		h.t.Fatalf("want the room %d, got %d, %v", want, got, err)
	}
}

func (h *thinHost) wantNoLoss() {
	h.t.Helper()
	if err := h.Sync(); err != nil || h.HasLostWrites() {
		h.t.Fatalf("ext4 wrote outside the reserved room: %v", err)
	}
}

func (h *thinHost) allocate(name string, size int64) error {
	file, err := os.Create(filepath.Join(h.disk, name))
	h.must(err)
	defer file.Close()
	return allocate(file, Extent{0, size})
}

func TestAnIdleThinDiskIsSmall(t *testing.T) {
	for _, sizeMB := range []int{16, 1000, 10240, 32768} {
		h := newThinHost(t, sizeMB)
		h.must(os.WriteFile(h.disk+"/file", []byte("x"), 0o600))
		h.wantNoLoss()
		h.wantState(Enough)
		if taken := h.taken(); taken > ThinIdleBytes {
			t.Errorf("a disk of %d MB takes %d MB", sizeMB, taken>>20)
		}
	}
}

// This pins what allocatorSettings take for granted of the kernel.
func TestExt4WritesOnlyWhereSpaceIsReserved(t *testing.T) {
	h := newThinHost(t, 10240)
	dice, data := rand.New(rand.NewPCG(1, 2)), bytes.Repeat([]byte("data"), 8<<20)
	var folders []string
	for round := range 25 {
		h.leave(2 << 30)
		h.wantState(Enough)
		h.leave(0)
		folder := fmt.Sprint(h.disk, "/", round)
		h.must(os.Mkdir(folder, 0o700))
		folders = append(folders, folder)
		write := func(name any, size int, offsets ...int64) {
			file, err := os.OpenFile(fmt.Sprint(folder, "/", name), os.O_WRONLY|os.O_CREATE, 0o600)
			h.must(err)
			for _, offset := range offsets {
				_, err := file.WriteAt(data[:size], offset)
				h.must(err)
			}
			h.must(file.Close())
		}
		switch round % 5 {
		case 0:
			write("large", len(data), 0)
		case 1:
			for i := range 200 {
				write(i, dice.IntN(300<<10), 0)
			}
		case 2:
			// ext4 would put each part as far from the last as it is in the file.
			for range 100 {
				write("sparse", 1+dice.IntN(300<<10), dice.Int64N(8<<30))
			}
		case 3:
			for i := range 1000 {
				h.must(os.Mkdir(fmt.Sprint(folder, "/folder", i), 0o700))
				write(i, 0)
			}
		case 4:
			h.must(h.allocate(fmt.Sprint(round, "/allocated"), 16<<20))
			write("allocated", 1<<20, 3<<20, 15<<20)
		}
		if len(folders) > 6 {
			entries, err := filepath.Glob(folders[dice.IntN(len(folders))] + "/*")
			h.must(err)
			for _, entry := range entries {
				if dice.IntN(4) > 0 {
					h.must(os.Remove(entry))
				}
			}
		}
		if dice.IntN(3) > 0 {
			h.wantNoLoss()
		}
	}
	h.wantNoLoss()
}

func TestAThinDiskRefusesWhatItCouldNotKeep(t *testing.T) {
	h := newThinHost(t, 10240)
	if err := h.allocate("vast", 4<<30); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("more than the host has was allocated: %v", err)
	}
	h.must(errors.Join(os.Remove(h.disk+"/vast"), h.allocate("large", 500<<20)))
	h.leave(0)
	h.wantState(Unsafe)
	h.leave(1 << 30)
	h.wantState(Enough)

	// Another process finds the space that this one has reserved.
	h.leave(0)
	h.reopen()
	h.wantState(Enough)
	if err := os.WriteFile(h.disk+"/new", make([]byte, 400<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	h.wantState(Short)
	h.wantNoLoss()
	h.leave(headroom.Bytes + 200<<20)
	h.wantState(Enough)
	h.must(os.WriteFile(h.disk+"/more", make([]byte, 100<<20), 0o600))
}

func TestAThinDiskKnowsOfWritesThatOutranItsMargin(t *testing.T) {
	h := newThinHost(t, 10240)
	h.leave(0)
	h.must(os.WriteFile(h.disk+"/new", make([]byte, ThinIdleBytes), 0o600))
	if err := h.Sync(); err == nil || !h.HasLostWrites() {
		t.Errorf("the loss went unseen, and the sync gave %v", err)
	}
}

func TestAThinDiskIsUnsafeBeforeItsInodesRunOut(t *testing.T) {
	h := newThinHost(t, 10240)
	for i := range inodeMargin + h.inodesPerGroup - minInodes {
		h.must(os.WriteFile(fmt.Sprint(h.disk, "/", i), nil, 0o600))
	}
	h.leave(0)
	h.wantState(Unsafe)
	h.wantNoLoss()
	h.leave(1 << 30)
	h.wantState(Enough)
}

func TestAThinDiskThatCannotReserveUsesTheFreeSpace(t *testing.T) {
	h := newThinHost(t, 10240)
	h.cannotReserve = true
	h.leave(headroom.Bytes + 20<<20)
	h.wantState(Short)
	if err := h.allocate("large", 30<<20); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	h.leave(headroom.Bytes / 4)
	h.wantState(Unsafe)
	h.leave(1 << 30)
	h.wantState(Enough)
}

func TestAPollerNoticesWritesAndAFullHost(t *testing.T) {
	h := newThinHost(t, 10240)
	// A poller that counts as running starts no loop, and leaves the polls to us.
	poller := Poller{disks: map[*Thin]wait.Signal{}, running: true}
	due, now := poller.Add(h.Thin), time.Now()
	isDueAfter := func(pause time.Duration) bool {
		now = now.Add(pause)
		poller.poll(now)
		if len(due) == 0 {
			return false
		}
		<-due
		return true
	}
	h.wantState(Enough)
	if isDueAfter(diskInterval) {
		t.Error("an idle disk is due")
	}
	h.must(os.WriteFile(h.disk+"/file", nil, 0o600))
	if !isDueAfter(diskInterval) {
		t.Error("a new file went unseen")
	}
	h.wantState(Enough)
	h.leave(0)
	if !isDueAfter(0) {
		t.Error("a full host was not seen at once")
	}
}

func TestAThinDiskLeavesTheHostItsHeadroom(t *testing.T) {
	h := newThinHost(t, 10240)
	h.leave(headroom.Bytes)
	before, data := h.taken(), make([]byte, 1<<20)
	for round := range 20 {
		var cached []*os.File
		for err := error(nil); err == nil; {
			var file *os.File
			if file, err = os.Create(fmt.Sprint(h.disk, "/", round, "-", len(cached))); err == nil {
				cached = append(cached, file)
				_, err = file.Write(data)
			}
			_, growErr := h.Grow()
			h.must(growErr)
		}
		// Grow sees each group just after its first write, while more is cached.
		for _, file := range cached {
			h.must(errors.Join(file.Sync(), file.Close()))
			_, err := h.Grow()
			h.must(err)
		}
		h.reopen()
	}
	h.wantNoLoss()
	if taken := h.taken() - before; taken > minMargin {
		t.Errorf("it took %d MB of the headroom", taken>>20)
	}
	h.leave(1 << 30)
	h.wantState(Enough)
}

func TestAThinDiskFindsWhatWasReservedSinceItWasOpened(t *testing.T) {
	h := newThinHost(t, 10240)
	next, err := OpenThin(h.dir + "/image")
	h.must(err)
	defer next.Close()
	h.must(h.allocate("large", 200<<20))
	h.wantState(Enough)
	h.leave(0)
	if state, err := next.Grow(); state != Enough || err != nil {
		t.Errorf("got the room %d, %v", state, err)
	}
}

// As in a pod with its own network, the file system itself is read-only here, and so is any new mount of it.
func TestAThinDiskNeedsNoWritableSys(t *testing.T) {
	script := `mount -t sysfs -o ro sysfs /sys && "$0" -test.run=TestAThinDiskRefusesWhatItCouldNotKeep && ! test -w /sys/fs`
	if output, err := exec.Command("unshare", "--net", "--mount", "sh", "-c", script, os.Args[0]).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}
