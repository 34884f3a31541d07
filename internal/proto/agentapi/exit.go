package agentapi

import (
	"fmt"
	"strings"

	"cubby/internal/proto/processpb"
)

// linuxSignals holds Go's description of each Linux signal, as an end event spells it. Package syscall cannot be
// used, since a client may run on another OS.
var linuxSignals = []string{
	1: "hangup", "interrupt", "quit", "illegal instruction", "trace/breakpoint trap", "aborted", "bus error",
	"floating point exception", "killed", "user defined signal 1", "segmentation fault", "user defined signal 2",
	"broken pipe", "alarm clock", "terminated", "stack fault", "child exited", "continued", "stopped (signal)",
	"stopped", "stopped (tty input)", "stopped (tty output)", "urgent I/O condition", "CPU time limit exceeded",
	"file size limit exceeded", "virtual timer expired", "profiling timer expired", "window changed",
	"I/O possible", "power failure", "bad system call",
}

// ExitCode returns what a shell would report: the exit code, or 128 plus the signal's number.
func ExitCode(end *processpb.ProcessEvent_EndEvent) int {
	if end.GetExited() {
		return int(end.GetExitCode())
	}
	name := strings.TrimPrefix(end.GetStatus(), "signal: ")
	number := 9
	if _, err := fmt.Sscanf(name, "signal %d", &number); err != nil {
		for n, known := range linuxSignals {
			if n > 0 && strings.HasPrefix(name, known) {
				number = n
			}
		}
	}
	return 128 + number
}
