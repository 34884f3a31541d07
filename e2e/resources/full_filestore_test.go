package resources

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/storage/blockdev"
)

// startWithMachinesOnExt4 leaves the rest of the data directory its room, so that no check of the server's comes first.
func startWithMachinesOnExt4(t *testing.T) (s *harness.Server, leave func(bytes int64)) {
	image, disk := filepath.Join(t.TempDir(), "image"), t.TempDir()
	harness.Must(t, blockdev.Format(t.Context(), image, 400))
	if got := harness.Run(t, exec.Command("mount", "-o", "loop", image, disk)); got.ExitCode != 0 {
		t.Fatal(got)
	}
	t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	s = harness.Start(t, harness.Options{Flags: []string{"--pool-size=0", "--pause-linger=0s"}})
	s.Stop(t)
	machines := filepath.Join(s.DataDir, "machines")
	harness.Must(t, errors.Join(os.Remove(machines), os.Mkdir(disk+"/machines", 0o700), os.Symlink(disk+"/machines", machines)))
	s.Restart(t)
	ballast, err := os.Create(filepath.Join(disk, "ballast"))
	harness.Must(t, err)
	t.Cleanup(func() { ballast.Close() })
	return s, func(bytes int64) {
		// It keeps what it got before it failed.
		if err := unix.Fallocate(int(ballast.Fd()), 0, 0, 1<<30); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		info, err := ballast.Stat()
		harness.Must(t, err)
		harness.Must(t, ballast.Truncate(max(0, info.Size()-bytes)))
	}
}

func TestGVisorOutlivesAFullDisk(t *testing.T) {
	t.Parallel()
	const all = 1 << 30
	s, leave := startWithMachinesOnExt4(t)
	sb := s.Create(t, nil)
	sb.Run(t, harness.StartSleeper)

	// It is gVisor's kernel that stores into the hole.
	sb.Run(t, `truncate -s 64M sparse; mkfifo /dev/shm/go; setsid python3 -c '
import mmap
file = open("sparse", "r+b")
hole = mmap.mmap(file.fileno(), 0)
open("/dev/shm/go").read()
print(open("/dev/urandom", "rb", 0).readinto(hole), file=open("/dev/shm/read", "w"))' &>/dev/null &`)
	leave(0)
	// The response may have to wait for room.
	go func() { _, _ = sb.TryExec(t.Context(), "", ": >/dev/shm/go") }()
	harness.Eventually(t, func() error {
		if !awaitsDisk(s) {
			return errors.New("no store is waiting")
		}
		return nil
	})
	harness.WantResponse(t, s, "POST", "/sandboxes/"+sb.ID+"/pause", nil, http.StatusInsufficientStorage, "keeps running")
	leave(all)
	harness.WantOutput(t, sb, "until [ -s /dev/shm/read ]; do sleep .1; done; cat /dev/shm/read", fmt.Sprint(64<<20))
	harness.WantSleeper(t, sb, true)

	// A resume loads files in the background, and must not succeed unless they will fit.
	digest := sb.Run(t, "head -c 200M /dev/urandom >large; cksum large sparse")
	harness.Pause(t, s, sb)
	harness.AwaitStored(t, s, "machines", 0)
	leave(240 << 20)
	if reply, err := s.Try("POST", "/sandboxes/"+sb.ID+"/connect", harness.JSON{"timeout": 3600}); err != nil ||
		reply.Status < 500 {
		t.Fatalf("a resume with no room: %s, %v", reply, err)
	} else {
		t.Log(reply)
	}
	leave(all)
	harness.WantOutput(t, s.Connect(t, sb.ID), "cksum large sparse", strings.TrimSpace(digest))
	harness.WantSleeper(t, sb, true)
}

// awaitsDisk reads the status of the server's one machine.
func awaitsDisk(s *harness.Server) bool {
	for pid := range harness.FootprintOf(s.DataDir).Processes {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, file := range files {
			if name, _ := os.Readlink(file); strings.Contains(name, gvisor.StatusName) {
				var status gvisor.Status
				content, _ := os.ReadFile(file)
				_, _ = binary.Decode(content, binary.NativeEndian, &status)
				return status.DiskRetries != 0
			}
		}
	}
	return false
}
