package runsc

import (
	"fmt"
	"reflect"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/overlay"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"cubby/internal/proto/agentapi"
)

const (
	// fewFiles is for the mounts that are not meant for the user's files.
	fewFiles = 4096
	// restoreFactor times the limit is about what the heap's allowance and the guest's memory hold together.
	restoreFactor = 2
)

// fileLimit returns ENOSPC before files outgrow the heap's allowance.
type fileLimit struct {
	root  *rootFS
	limit int64
	links linkLimit
}

// impose sets the limits of a machine that has just booted. A restored machine has them already.
func (l *fileLimit) impose(t *kernel.Task) error {
	upper := tmpFSOf(l.root.upper)
	if *upper.maxInodes() != 0 {
		l.links.start(l.limit, upper.savedNumber())
		return nil
	}
	root := t.FSContext().RootDirectory()
	defer root.DecRef(t)
	for path, limit := range map[string]int64{"/dev/shm": l.limit / 8, "/dev": fewFiles, agentapi.Dir: fewFiles} {
		mount, err := t.Kernel().VFS().GetDentryAt(t, superuser(t), beneath(root, path), &vfs.GetDentryOptions{})
		if err == nil {
			err = limitInodes(t, mount, limit)
			mount.DecRef(t)
		}
		if err != nil {
			return fmt.Errorf("limiting the files in %s: %w", path, err)
		}
	}
	if err := limitInodes(t, l.root.upper, l.limit); err != nil {
		return err
	}
	upper.savedNumber().Store(0)
	l.links.start(l.limit, upper.savedNumber())
	return nil
}

// limitInodes first creates the whiteouts' inode: an overlay panics if
// it cannot allocate that after a rename or a removal.
func limitInodes(t *kernel.Task, root vfs.VirtualDentry, limit int64) error {
	name := beneath(root, ".cubby-whiteout")
	if err := overlay.CreateWhiteout(t, t.Kernel().VFS(), superuser(t), name); err != nil {
		return err
	}
	*tmpFSOf(root).maxInodes() = uint64(limit)
	return t.Kernel().VFS().UnlinkAt(t, superuser(t), name)
}

// wrapLink limits hard links, which gVisor does not count as inodes as Linux does.
func (l *fileLimit) wrapLink(link kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		// The agent makes links only to restore them, and none may be left out.
		if !isAgent(t) && !l.links.allowsMore(func() int64 { return l.countLinks(t) }) {
			return 0, nil, linuxerr.ENOSPC
		}
		result, control, err := link(t, number, args)
		if err == nil {
			l.links.made.Add(1)
		}
		return result, control, err
	}
}

// wrapMknod counts a character device as a hard link. Any user may create a whiteout, and all whiteouts share an inode.
func (l *fileLimit) wrapMknod(modeArgument int) wrapper {
	return func(mknod kernel.SyscallFn) kernel.SyscallFn {
		limited := l.wrapLink(mknod)
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			if linux.FileMode(args[modeArgument].ModeT()).FileType() == linux.ModeCharacterDevice {
				return limited(t, number, args)
			}
			return mknod(t, number, args)
		}
	}
}

// wrapRemoval counts the system calls that may remove a link.
func (l *fileLimit) wrapRemoval(remove kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, control, err := remove(t, number, args)
		if err == nil {
			l.links.removals.Add(1)
		}
		return result, control, err
	}
}

func (l *fileLimit) countLinks(t *kernel.Task) (links int64) {
	for fs := range filesystems(t) {
		if tmpfs.MemoryFileOf(fs) != nil {
			links += tmpFS{reflect.ValueOf(fs.Impl())}.hardLinks()
		}
	}
	// The root's whiteouts are the overlay's own, and are pruned instead.
	return max(0, links-max(0, tmpFSOf(l.root.upper).whiteouts()-1))
}

// wrapPrctl adds agentapi.RestoringFilesOption.
func (l *fileLimit) wrapPrctl(prctl kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		if args[0].Int() != agentapi.RestoringFilesOption || !isAgent(t) {
			return prctl(t, number, args)
		}
		upper := tmpFSOf(l.root.upper)
		limit := restoreFactor * l.limit
		if args[1].Int() == 0 {
			limit = max(l.limit, upper.inodes())
		}
		*upper.maxInodes() = uint64(limit)
		return 0, nil, nil
	}
}

func isAgent(t *kernel.Task) bool {
	return t.Kernel().RootPIDNamespace().IDOfThreadGroup(t.ThreadGroup()) == agentPID
}
