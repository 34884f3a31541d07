package server

import (
	"os"
	"strconv"
	"syscall"
)

// closeDescriptorsOnExec stops children from inheriting file descriptors that the server was started with, or that
// libraries opened as they loaded. Newer mmdebstrap even fails on two of them.
func closeDescriptorsOnExec() error {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	return err
}
