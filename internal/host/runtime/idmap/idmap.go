// Package idmap assigns ranges of the host's user ids to unprivileged processes, and makes ID-mapped mounts for them.
package idmap

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// Size is the number of ids in a range.
	Size = 1 << 16
	// The ranges fill the span that systemd's "Users, Groups, UIDs and GIDs"
	// leaves unused, far above those of accounts and of /etc/subuid.
	first, end = 0x7000_0000, 0x7FFE_0000
)

// Range is Size consecutive host ids, named by the first, which is a user namespace's root.
type Range int

// Ranges that machines share, each in namespaces of its own.
const (
	VMM        Range = first
	FileServer Range = first + Size
)

// Nth returns a range that is unique to number.
func Nth(number int) (Range, error) {
	ids := FileServer + Range(1+number)*Size
	if ids >= end {
		return 0, fmt.Errorf("all %d ranges of user ids are taken", number)
	}
	return ids, nil
}

// Mapping returns the range as a user namespace's mapping, for users and groups alike.
func (r Range) Mapping() []syscall.SysProcIDMap {
	return []syscall.SysProcIDMap{{ContainerID: 0, HostID: int(r), Size: Size}}
}

// View returns a detached, ID-mapped mount of a folder, in which ids on the disk
// stand for those of the range. So the stored ids are the same for every sandbox.
func (r Range) View(dir string) (*os.File, error) {
	namespace, err := r.namespace()
	if err != nil {
		return nil, fmt.Errorf("making a user namespace: %w", err)
	}
	fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("open_tree", err)
	}
	view := os.NewFile(uintptr(fd), dir)
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace.Fd()), Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
		view.Close()
		return nil, fmt.Errorf("mapping the ids of a mount: %w", err)
	}
	return view, nil
}

// Show mounts a View of a folder on target.
func (r Range) Show(dir, target string) error {
	view, err := r.View(dir)
	if err != nil {
		return err
	}
	defer view.Close()
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	err = unix.MoveMount(int(view.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
	return os.NewSyscallError("move_mount", err)
}

// namespaces caches the user namespaces for views, since creating one takes a process.
var namespaces = struct {
	sync.Mutex
	byRange map[Range]*os.File
}{byRange: map[Range]*os.File{}}

func (r Range) namespace() (*os.File, error) {
	namespaces.Lock()
	defer namespaces.Unlock()
	if known := namespaces.byRange[r]; known != nil {
		return known, nil
	}
	// An overlay writes its own entries as the host's root, who therefore needs an
	// id on the disk too. No process ever runs in this namespace.
	mapping := append(r.Mapping(), syscall.SysProcIDMap{ContainerID: Size, HostID: 0, Size: 1})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The child is traced, so it stops before its first instruction.
	holder, err := os.StartProcess("/proc/self/exe", []string{"cubby"}, &os.ProcAttr{Env: []string{}, Sys: &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER, UidMappings: mapping, GidMappings: mapping, Ptrace: true, Pdeathsig: unix.SIGKILL,
	}})
	if err != nil {
		return nil, err
	}
	defer func() {
		_ = holder.Kill()
		// The first status may be that of its stop.
		for status := unix.WaitStatus(0); !status.Signaled(); {
			if _, err := unix.Wait4(holder.Pid, &status, 0, nil); err != nil && err != unix.EINTR {
				break
			}
		}
		_ = holder.Release()
	}()
	made, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Pid))
	if err == nil {
		namespaces.byRange[r] = made
	}
	return made, err
}
