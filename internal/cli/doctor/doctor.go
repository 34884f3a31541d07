// Package doctor checks whether a host can run sandboxes, and changes nothing on it.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"cubby/internal/host/capacity"
	"cubby/internal/host/egress"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/container"
	"cubby/internal/host/runtime/link"
	"cubby/internal/service/template/base"
	"cubby/internal/storage/volume/disk"
)

type Status string

// Warned means that sandboxes run, but something else will not.
const (
	Passed Status = "ok"
	Warned Status = "warning"
	Failed Status = "failed"
)

// Finding is the result of one check: what was seen or, for a problem, how to fix it.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
}

// IsFailure reports whether the finding keeps sandboxes from running.
func (f Finding) IsFailure() bool { return f.Status == Failed }

// Examine runs every check.
func Examine(ctx context.Context, dataDir string) []Finding {
	var findings []Finding
	for _, check := range []struct {
		name    string
		onError Status
		run     func() (string, error)
	}{
		{"root", Failed, checkRoot},
		{"kernel", Failed, checkKernel},
		{"cgroups", Failed, checkCgroups},
		{"namespaces", Failed, checkNamespaces},
		{"data", Failed, func() (string, error) { return checkDataDir(dataDir) }},
		{"room", Warned, func() (string, error) { return checkCapacity(dataDir) }},
		{"volumes", Warned, func() (string, error) { return "mkfs.ext4 and loop devices are here", disk.Check() }},
		{"base image", Warned, func() (string, error) { return "Debian can be built here", base.Check() }},
	} {
		detail, err := check.run()
		findings = append(findings, newFinding(check.name, check.onError, detail, err))
	}
	return append(findings, examineRuntimes(findings, container.CheckHost, thisHostsVMs(ctx, dataDir))...)
}

// newFinding keeps joined errors on one line.
func newFinding(check string, onError Status, okDetail string, err error) Finding {
	if err != nil {
		return Finding{check, onError, strings.ReplaceAll(err.Error(), "\n", "; ")}
	}
	return Finding{check, Passed, okDetail}
}

func checkRoot() (string, error) {
	if os.Geteuid() != 0 {
		return "", errors.New("the server needs root: run it, and this check, with sudo")
	}
	var capabilities [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]); err != nil {
		return "", err
	}
	for name, bit := range map[string]int{
		"SYS_ADMIN": unix.CAP_SYS_ADMIN, "NET_ADMIN": unix.CAP_NET_ADMIN,
		"NET_RAW": unix.CAP_NET_RAW, "SYS_PTRACE": unix.CAP_SYS_PTRACE,
	} {
		if capabilities[0].Effective&(1<<bit) == 0 {
			return "", fmt.Errorf("root here lacks CAP_%s: in a container, run it as privileged", name)
		}
	}
	return "with the capabilities that it needs", nil
}

func checkKernel() (string, error) {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return "", err
	}
	release := unix.ByteSliceToString(system.Release[:])
	// A non-blocking pidfd is the newest Linux feature that Cubby uses.
	fd, err := unix.PidfdOpen(os.Getpid(), unix.PIDFD_NONBLOCK)
	if err != nil {
		return "", fmt.Errorf("Linux %s cannot watch processes as Cubby does (%w): upgrade to 5.10 or later", release, err)
	}
	return "Linux " + release, unix.Close(fd)
}

func checkCgroups() (string, error) {
	own, err := cgroup.Own()
	if err != nil {
		return "", err
	}
	for _, dir := range own.Dirs {
		if err := unix.Access(dir, unix.W_OK); err != nil {
			return "", fmt.Errorf("%s cannot be written (%w): run as root, with /sys/fs/cgroup mounted read-write", dir, err)
		}
	}
	version := "v1"
	if own.Unified {
		version = "v2"
	}
	return version + ", with memory, cpu and pids", nil
}

func checkNamespaces() (string, error) {
	if limit, _ := os.ReadFile("/proc/sys/user/max_user_namespaces"); strings.TrimSpace(string(limit)) == "0" {
		return "", errors.New("user namespaces are off: run `sysctl user.max_user_namespaces=65536`")
	}
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); strings.TrimSpace(string(scope)) == "3" {
		return "", errors.New("gVisor needs ptrace, which is off until a reboot: set kernel.yama.ptrace_scope below 3")
	}
	scratch, err := os.MkdirTemp("", "cubby-doctor-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	pin := filepath.Join(scratch, "net")
	hostEnd, guest, err := link.Create(pin)
	if err != nil {
		return "", fmt.Errorf("%w: run as root, and `modprobe veth`", err)
	}
	defer hostEnd.Close()
	return "a private network and its gateway can be made", errors.Join(egress.Probe(hostEnd), guest.Close(), link.Unpin(pin))
}

// nearestExisting returns dir, or its closest ancestor that exists.
func nearestExisting(dir string) string {
	for unix.Access(dir, unix.F_OK) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return dir
}

func checkDataDir(dataDir string) (string, error) {
	var disk unix.Statfs_t
	dir := nearestExisting(dataDir)
	err := unix.Statfs(dir, &disk)
	if err == nil {
		err = unix.Access(dir, unix.W_OK)
	}
	if err != nil {
		return "", fmt.Errorf("%s cannot be written (%w): run as root, or choose another --data-dir", dir, err)
	}
	if disk.Flags&unix.ST_NOEXEC != 0 {
		return "", fmt.Errorf("%s is mounted noexec, and Cubby runs its own builds from there: choose another --data-dir", dir)
	}
	return dataDir, nil
}

func checkCapacity(dataDir string) (string, error) {
	measure, err := capacity.OfHost(nearestExisting(dataDir))
	if err != nil {
		return "", err
	}
	_, free, err := measure()
	detail := fmt.Sprintf("%d MB of memory and %d MB of disk are free", free.Memory>>20, free.Disk>>20)
	if err == nil && (free.Memory < 1<<30 || free.Disk < 5<<30) {
		err = errors.New(detail + "; have 1 GB and 5 GB to build the base template and use it")
	}
	return detail, err
}
