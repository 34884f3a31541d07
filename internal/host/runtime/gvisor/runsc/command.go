package runsc

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/gvisor"
)

// command builds the command line and the descriptors of one of gVisor's processes. Its errors are reported by start.
type command struct {
	exec.Cmd
	machineDir string
	owned      []*os.File
	err        error
}

func newCommand(name, machineDir string) *command {
	const namespaces = unix.CLONE_NEWIPC | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS
	return &command{machineDir: machineDir, Cmd: exec.Cmd{
		Args: append([]string{name}, flags...), Dir: "/",
		// Otherwise Go keeps files of the host's cgroup file system open.
		Env:         []string{"GODEBUG=containermaxprocs=0"},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Cloneflags: namespaces},
	}}
}

func (c *command) fail(err error) { c.err = errors.Join(c.err, err) }

// own takes the results of a call that opens a file, which closeFiles will close.
func (c *command) own(file *os.File, err error) *os.File {
	c.fail(err)
	c.owned = append(c.owned, file)
	return file
}

func (c *command) closeFiles() {
	for _, file := range c.owned {
		file.Close()
	}
}

// inherit returns the number that the process will know the file by.
func (c *command) inherit(file *os.File) int {
	c.ExtraFiles = append(c.ExtraFiles, file)
	return 2 + len(c.ExtraFiles)
}

func (c *command) donate(flag string, file *os.File) {
	c.Args = append(c.Args, fmt.Sprintf("--%s=%d", flag, c.inherit(file)))
}

// execute passes the program as a descriptor, since the user nobody cannot reach into the data directory.
func (c *command) execute(binary string) {
	c.Path = fmt.Sprint("/proc/self/fd/", c.inherit(c.own(os.Open(binary))))
}

func (c *command) addLog() {
	log := c.own(os.OpenFile(filepath.Join(c.machineDir, gvisor.LogFile), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))
	c.donate("log-fd", log)
	c.donate("panic-log-fd", log)
}

// socketPair returns the process's end, and an end for the caller to close.
func (c *command) socketPair(kind int) (theirs, ours *os.File) {
	ends, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		c.fail(os.NewSyscallError("socketpair", err))
		return nil, nil
	}
	return c.own(os.NewFile(uintptr(ends[0]), "socket"), nil), os.NewFile(uintptr(ends[1]), "socket")
}

// start leaves the process to hostenv, which watches and reaps it.
func (c *command) start(options gvisor.BootOptions, prepare func() error) (pid int, err error) {
	c.fail(hideDescriptors())
	if c.err != nil {
		return 0, c.err
	}
	c.Args = append(c.Args, containerID)
	if err := options.Spawn(prepare, &c.Cmd); err != nil {
		return 0, err
	}
	pid = c.Process.Pid
	return pid, c.Process.Release()
}

// hideDescriptors keeps children from inheriting what libraries opened as they loaded, and what this
// process inherited itself. Nothing that it opens later is inheritable. Linux 5.10 lacks close_range's way.
var hideDescriptors = sync.OnceValue(func() error {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > unix.Stderr {
			unix.CloseOnExec(fd)
		}
	}
	return err
})

func specFile(spec *specs.Spec) (*os.File, error) {
	fd, err := unix.MemfdCreate("spec", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "spec")
	return file, json.NewEncoder(file).Encode(spec)
}
