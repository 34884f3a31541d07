// Package procfs lists the sandbox's processes.
package procfs

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of times in /proc (USER_HZ), the same on every supported architecture.
const tick = 10 * time.Millisecond

// Process is a line of /proc/PID/stat.
type Process struct {
	Pid, Parent, Group, Session int
	// CPU is the time used by the process and by the children that it has waited for.
	CPU time.Duration
}

// List returns every process, skipping any that exits during the scan.
func List() []Process {
	entries, _ := os.ReadDir("/proc")
	var processes []Process
	buffer := make([]byte, 1024)
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		// Three system calls, where os.ReadFile makes eight; there may be thousands of processes.
		fd, err := unix.Open("/proc/"+entry.Name()+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		n, _ := unix.Read(fd, buffer)
		_ = unix.Close(fd)
		if process, ok := parseStat(string(buffer[:max(n, 0)])); ok {
			processes = append(processes, process)
		}
	}
	return processes
}

// parseStat reads "pid (name) state parent group session ...", where a process
// may have put anything in its name.
func parseStat(line string) (Process, bool) {
	pid, _, _ := strings.Cut(line, " (")
	fields := strings.Fields(line[strings.LastIndexByte(line, ')')+1:])
	if len(fields) < 15 {
		return Process{}, false
	}
	valid := true
	number := func(text string) int {
		n, err := strconv.Atoi(text)
		valid = valid && err == nil
		return n
	}
	process := Process{Pid: number(pid), Parent: number(fields[1]), Group: number(fields[2]), Session: number(fields[3])}
	for _, ticks := range fields[11:15] {
		process.CPU += time.Duration(number(ticks)) * tick
	}
	// gVisor shows a process that is being reaped as pid 0, which would be mistaken for init's parent.
	return process, valid && process.Pid > 0
}
