package runsc

import (
	"fmt"
	"reflect"
	"sync"

	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/overlay"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"cubby/internal/wire/agent"
)

const (
	// fewFiles is for the mounts that are not meant for the user's files.
	fewFiles = 4096
	// restoreFactor times the limit is about what the heap's allowance and the guest's memory hold together.
	restoreFactor = 2
)

// fileLimit gives ENOSPC before files outgrow the heap's allowance.
type fileLimit struct {
	root *rootFS
	most int64

	mu sync.Mutex
	// linksLeft can be made for certain. Removals are not followed, so the links are counted when it runs out.
	linksLeft int64
}

// impose sets the limits of a machine that has just booted. One that is restored has them already.
func (l *fileLimit) impose(t *kernel.Task) error {
	if *tmpFSOf(l.root.upper).maxInodes() != 0 {
		return nil
	}
	root := t.FSContext().RootDirectory()
	defer root.DecRef(t)
	for path, most := range map[string]int64{"/dev/shm": l.most / 8, "/dev": fewFiles, agent.Dir: fewFiles} {
		mount, err := t.Kernel().VFS().GetDentryAt(t, superuser(t), beneath(root, path), &vfs.GetDentryOptions{})
		if err == nil {
			err = limitInodes(t, mount, most)
			mount.DecRef(t)
		}
		if err != nil {
			return fmt.Errorf("limiting the files in %s: %w", path, err)
		}
	}
	return limitInodes(t, l.root.upper, l.most)
}

// limitInodes first has the whiteouts' inode made: an overlay panics if it cannot get that after a rename or a removal.
func limitInodes(t *kernel.Task, root vfs.VirtualDentry, most int64) error {
	name := beneath(root, ".cubby-whiteout")
	if err := overlay.CreateWhiteout(t, t.Kernel().VFS(), superuser(t), name); err != nil {
		return err
	}
	*tmpFSOf(root).maxInodes() = uint64(most)
	return t.Kernel().VFS().UnlinkAt(t, superuser(t), name)
}

// wrapLink limits hard links, which gVisor does not count as inodes as Linux does.
func (l *fileLimit) wrapLink(link kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		if !l.takeLink(t) {
			return 0, nil, linuxerr.ENOSPC
		}
		return link(t, number, args)
	}
}

func (l *fileLimit) takeLink(t *kernel.Task) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if isAgent(t) {
		// It makes links only to restore them, and none may be left out.
		l.linksLeft = 0
		return true
	}
	if l.linksLeft <= 0 {
		l.linksLeft = l.most
		for fs := range filesystems(t) {
			if tmpfs.MemoryFileOf(fs) != nil {
				l.linksLeft -= tmpFS{reflect.ValueOf(fs.Impl())}.hardLinks()
			}
		}
	}
	l.linksLeft--
	return l.linksLeft >= 0
}

// wrapPrctl adds agent.RestoringFilesOption.
func (l *fileLimit) wrapPrctl(prctl kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		if args[0].Int() != agent.RestoringFilesOption || !isAgent(t) {
			return prctl(t, number, args)
		}
		upper := tmpFSOf(l.root.upper)
		most := restoreFactor * l.most
		if args[1].Int() == 0 {
			most = max(l.most, upper.inodes())
		}
		*upper.maxInodes() = uint64(most)
		return 0, nil, nil
	}
}

func isAgent(t *kernel.Task) bool {
	return t.Kernel().RootPIDNamespace().IDOfThreadGroup(t.ThreadGroup()) == agentPID
}
