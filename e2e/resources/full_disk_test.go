package resources

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

func TestAServerStartsOnAFullDisk(t *testing.T) {
	s, fill, free := fixture.StartOnSmallDisk(t)
	sb := s.Create(t, harness.JSON{"diskSizeMB": 64})
	sb.Run(t, harness.StartSleeper)
	for range 2 {
		s.Kill9(t)
		fill()
		s.Restart(t)
		harness.WantSleeper(t, sb, true)
	}
	sb.Kill(t)
	free()
	harness.Eventually(t, func() error {
		if info, err := os.Stat(filepath.Join(s.DataDir, "reserve")); err != nil || info.Size() != 32<<20 {
			return fmt.Errorf("the reserve is not whole again: %v", err)
		}
		return nil
	})
}

func TestWhatACleanStopSavedWaitsForRoom(t *testing.T) {
	t.Parallel()
	s, fill, free := fixture.StartOnSmallDisk(t)
	u := users.NewTasks(t, s)
	running := func() rest.Task {
		id := u.Submit(harness.JSON{"command": "echo begun; until test -e /tmp/go; do sleep .1; done"}).ID
		u.Prints(id, "begun")
		return u.Get(id)
	}
	task := running()
	untouched, paused := s.Create(t, nil), s.Create(t, nil)
	paused.Run(t, harness.StartSleeper)
	s.Stop(t)
	fill()
	s.Restart(t)
	if reply, err := s.Send(paused.Request(t, "GET", "/files?path=file", nil)); err != nil ||
		!strings.Contains(string(reply.Body), "no room") {
		t.Fatalf("got %s, %v", reply, err)
	}
	harness.Pause(t, s, paused)
	harness.AwaitReply(t, s, "GET", "/sandboxes/"+untouched.ID+"/logs", http.StatusOK, "Waiting to carry on")
	free()
	harness.AwaitReply(t, s, "GET", "/sandboxes/"+untouched.ID+"/logs", http.StatusOK, "Resumed with its memory")
	harness.WantSleeper(t, s.Connect(t, paused.ID), true)
	// The task may end, and take its sandbox with it, before this answers.
	_, _ = s.Connect(t, task.SandboxID).TryExec(t.Context(), "", "touch /tmp/go")
	u.Ends(task.ID, "succeeded")

	// A task whose sandbox can never come back does not wait for its deadline.
	task = running()
	s.Stop(t)
	for _, snapshot := range harness.Stored(s, "snapshots") {
		harness.Must(t, filepath.WalkDir(snapshot, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Name() == "checkpoint.img" {
				err = os.Truncate(path, 100)
			}
			return err
		}))
	}
	s.Restart(t)
	if task, _ = u.Ends(task.ID, "sandbox_lost"); !strings.Contains(task.Error.Message, "the snapshot is damaged") {
		t.Errorf("the task is %s, with %+v", task.Status, task.Error)
	}
}

func TestStandbyMachinesGiveTheirDiskSpaceToASnapshot(t *testing.T) {
	t.Parallel()
	s, fill, _ := fixture.StartOnSmallDisk(t, "--pause-linger=1h")
	paused, running := s.Create(t, nil), s.Create(t, nil)
	paused.Run(t, "head -c 100M /dev/urandom >large")
	harness.Pause(t, s, paused)
	fill()
	s.Call(t, "POST", "/sandboxes/"+running.ID+"/snapshots", harness.JSON{}, nil)
	harness.WantMachines(t, s, 1)
}

// uncache drops a file from the cache, which writes it back first.
func uncache(file string) string {
	return "; for round in 1 2; do dd if=" + file + " iflag=nocache count=0 2>/dev/null; sleep .5; done"
}

// writeUntilRefused notes the digest of each file that was written without an error. Every other one is synced.
const writeUntilRefused = `for i in $(seq 200); do
	head -c 4M /dev/urandom >/dev/shm/part
	dd if=/dev/shm/part of=part$i bs=1M $(test $((i % 2)) = 0 && echo conv=fsync) 2>/dev/shm/error || break
	sha256sum </dev/shm/part | sed "s/-/part$i/" >>/dev/shm/sums
done`

// checkSums reads the files of /dev/shm/sums from the disk, and not from the cache.
const checkSums = `sync -f .; for file in *; do dd if=$file iflag=nocache count=0 2>/dev/null; done; ` +
	`sha256sum --quiet -c /dev/shm/sums`

func wantSumsAfterAPause(t *testing.T, s *harness.Server, sb *harness.Sandbox) {
	t.Helper()
	// The guard needs a moment to see the room.
	harness.Eventually(t, func() error {
		if got := sb.Exec(t, "", "cp /dev/shm/sums .sums"); got.ExitCode != 0 {
			return fmt.Errorf("%s", got)
		}
		return nil
	})
	sb.Run(t, checkSums)
	harness.Pause(t, s, sb)
	s.Connect(t, sb.ID).Run(t, "sha256sum --quiet -c .sums")
	if reply, err := s.Try("GET", "/sandboxes/"+sb.ID+"/logs", nil); err != nil ||
		strings.Contains(string(reply.Body), "were lost") {
		t.Errorf("got %s, %v", reply, err)
	}
}

func TestAContainerLosesNoWritesOnAFullDisk(t *testing.T) {
	t.Parallel()
	s, fill, free := fixture.StartOnSmallDisk(t)
	request := harness.JSON{"runtime": "container", "diskSizeMB": 2048, "timeout": 600}

	sb := s.Create(t, request)
	sb.Run(t, "for i in $(seq 100); do dd if=/dev/urandom of=small$i bs=64K count=1 conv=fsync; done; "+
		"head -c 5M /dev/urandom >cached; sha256sum * >/dev/shm/sums")
	fill()
	sb.Run(t, writeUntilRefused)
	sb.Run(t, checkSums)
	sb.Run(t, "grep 'No space left' /dev/shm/error")
	harness.WantOutput(t, sb, "df -BG --output=size / | tail -1 | tr -d ' '; grep -c volatile /proc/mounts; true", "2G\n0")
	free()
	wantSumsAfterAPause(t, s, sb)
	sb.Kill(t)

	// The same holds while the server is down, for more than it had reserved.
	sb = s.Create(t, request)
	harness.AwaitStored(t, s, "machines", 1)
	sb.Run(t, `await() { until test -e /dev/shm/$1; do sleep .05; done; }
		(await down; head -c 150M /dev/zero | tr '\0' x >large; sha256sum large >/dev/shm/sums; touch /dev/shm/written
		await full; `+writeUntilRefused+`; sync -f .; touch /dev/shm/refused) >/dev/null 2>&1 &`)
	listed, err := os.ReadFile(filepath.Join(harness.Stored(s, "machines")[0], "pids.json"))
	harness.Must(t, err)
	shared := "/proc/" + strings.Trim(string(listed), "[]") + "/root/dev/shm/"
	step := func(begin, end string) {
		// Only the container's own users can make files there.
		harness.Must(t, exec.Command("nsenter", "--target", strings.Trim(string(listed), "[]"), "--user", "--mount",
			"touch", "/dev/shm/"+begin).Run())
		harness.Eventually(t, func() error { return unix.Access(shared+end, unix.F_OK) })
	}
	s.Kill9(t)
	step("down", "written")
	fill()
	step("full", "refused")
	s.Restart(t)
	sb.Run(t, checkSums)
	sb.Run(t, "grep 'No space left' /dev/shm/error")
	// The snapshot and the new machine each need as much again.
	harness.Must(t, unix.Mount("", filepath.Dir(s.DataDir), "", unix.MS_REMOUNT, "size=2g"))
	free()
	wantSumsAfterAPause(t, s, sb)
}

func TestAContainerWithAReservedDiskLosesNoWrites(t *testing.T) {
	t.Parallel()
	losesNoWritesWithAReservedDisk(t, "container")
}

func losesNoWritesWithAReservedDisk(t *testing.T, runtime string, flags ...string) {
	s, fill, free := fixture.StartOnSmallDisk(t, append(flags, "--reserve-disks")...)
	if runtime == "microvm" {
		// Its agent's image and two saves of its memory take nearly half of the usual disk.
		harness.Must(t, unix.Mount("", filepath.Dir(s.DataDir), "", unix.MS_REMOUNT, "size=1300m"))
	}
	request := harness.JSON{"runtime": runtime, "diskSizeMB": 128}
	sb := s.Create(t, request)
	harness.Pause(t, s, sb)
	s.Connect(t, sb.ID)
	harness.AwaitStored(t, s, "snapshots", 0)
	if runtime == "microvm" {
		// Its kernel discards the blocks of a removed file, and they must stay reserved.
		sb.Run(t, "head -c 90M /dev/urandom >old; sync; rm old; sync; sleep 2")
	}
	fill()
	digest := sb.Run(t, "head -c 90M /dev/urandom >new; sha256sum new"+uncache("new"))
	harness.WantOutput(t, sb, "sha256sum new", strings.TrimSpace(digest))
	free()

	request["templateID"], request["diskSizeMB"] = "base", 700
	harness.WantResponse(t, s, "POST", "/api/sandboxes", request, http.StatusServiceUnavailable, "--reserve-disks")
	s.Create(t, harness.JSON{"diskSizeMB": 700})
}
