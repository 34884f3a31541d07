package harness

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Footprint is what the server of one data directory holds on the host.
type Footprint struct {
	// Processes maps process ids to command lines. The server is one of them.
	Processes map[int]string
	Mounts    []string
	// Cgroups lists parents before their children.
	Cgroups []string
}

// Empty reports whether nothing is held.
func (f Footprint) Empty() bool { return len(f.Processes)+len(f.Mounts)+len(f.Cgroups) == 0 }

// FootprintOf lists what the server of a data directory holds now.
func FootprintOf(dataDir string) Footprint {
	cgroup := fmt.Sprintf("/cubby-%.6x", sha256.Sum256([]byte(filepath.Join(dataDir, "machines"))))
	found := Footprint{Processes: map[int]string{}}
	// Errors are dropped throughout: processes and cgroups vanish as they are read.
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		command, _ := os.ReadFile(dir + "/cmdline")
		cgroups, _ := os.ReadFile(dir + "/cgroup")
		if !strings.Contains(string(command), dataDir) && !strings.Contains(string(cgroups), cgroup) {
			continue
		}
		pid, _ := strconv.Atoi(filepath.Base(dir))
		// An orphan that has ended waits only for init, which in a container may never reap it.
		if stat := ProcessStat(pid); stat != nil && (stat[0] != "Z" || stat[1] != "1") {
			found.Processes[pid] = strings.TrimSpace(strings.ReplaceAll(string(command), "\x00", " "))
		}
	}
	mounts, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(mounts)) {
		if point := strings.Fields(line)[1]; strings.HasPrefix(point, dataDir) {
			found.Mounts = append(found.Mounts, point)
		}
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(path, cgroup) {
			found.Cgroups = append(found.Cgroups, path)
		}
		return nil
	})
	return found
}

// ProcessStat returns the fields of /proc/PID/stat from the state on, or nil if the process is gone.
func ProcessStat(pid int) []string {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return nil
	}
	return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
}

func awaitNoLeftovers(dataDir string) error {
	return poll(20*time.Second, func() error {
		if left := FootprintOf(dataDir); !left.Empty() {
			return fmt.Errorf("left behind: %+v", left)
		}
		return nil
	})
}

// removeLeftovers keeps a failed test from littering the host.
func removeLeftovers(dataDir string) error {
	return poll(20*time.Second, func() error {
		left := FootprintOf(dataDir)
		if left.Empty() {
			return nil
		}
		errs := []error{fmt.Errorf("still there: %+v", left)}
		for pid := range left.Processes {
			errs = append(errs, unix.Kill(pid, unix.SIGKILL))
		}
		for _, point := range slices.Backward(left.Mounts) {
			errs = append(errs, unix.Unmount(point, unix.MNT_DETACH))
		}
		for _, cgroup := range slices.Backward(left.Cgroups) {
			errs = append(errs, unix.Rmdir(cgroup))
		}
		return errors.Join(errs...)
	})
}
