package runsc

import (
	"reflect"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// spareWhiteouts may pile up before any are removed.
const spareWhiteouts = 4096

// whiteouts works around two problems caused by gVisor's overlay leaving a whiteout at the old name after every rename.
type whiteouts struct {
	root *rootFS
	// handovers counts the changes of the whiteouts' owner.
	handovers atomic.Uint64
	// tolerated is how many whiteouts there may be, beyond spareWhiteouts, before the next pruning.
	tolerated atomic.Int64
}

// wrapRename lets a rename replace a whiteout in a sticky folder. The overlay replaces it with the caller's
// credentials, so the sticky rule treats it as root's file. The fix is to make the caller the owner of the
// whiteouts, which no guest can see. The rename is then retried with every check, and with no extra privilege.
func (w *whiteouts) wrapRename(rename kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, control, err := rename(t, number, args)
		for contested := true; contested && linuxerr.Equals(linuxerr.EPERM, err); {
			if t.Interrupted() {
				return 0, nil, linuxerr.ERESTARTNOINTR
			}
			turn := w.handTo(t)
			result, control, err = rename(t, number, args)
			contested = w.handovers.Load() != turn
		}
		if err == nil {
			w.prune(t)
		}
		return result, control, err
	}
}

func (w *whiteouts) handTo(t *kernel.Task) (turn uint64) {
	w.root.names.Lock()
	defer w.root.names.Unlock()
	owner := privatePointer[*atomicbitops.Uint32](tmpFSOf(w.root.upper).whiteout(), "uid")
	if caller := uint32(t.Credentials().EffectiveKUID); owner.Swap(caller) != caller {
		w.handovers.Add(1)
	}
	return w.handovers.Load()
}

// prune removes the whiteouts that hide nothing. They count against no limit, so
// a program that saves under ever new temporary names would fill the heap.
func (w *whiteouts) prune(t *kernel.Task) {
	upper := tmpFSOf(w.root.upper)
	if upper.whiteouts() <= w.tolerated.Load()+spareWhiteouts {
		return
	}
	w.root.names.Lock()
	defer w.root.names.Unlock()
	w.root.lower.IncRef()
	// Folders can nest too deep for recursion.
	for pending := []layeredFolder{{private(upper.impl, "root"), w.root.lower}}; len(pending) > 0; {
		last := len(pending) - 1
		pending = append(pending[:last], w.pruneFolder(t, pending[last])...)
	}
	// This amortises each walk of the tree over a similar number of renames.
	w.tolerated.Store(upper.whiteouts() + upper.inodes()/4)
}

// layeredFolder is a folder of the upper layer, and a reference to the image's of the same path if it has one.
type layeredFolder struct {
	upper   reflect.Value
	inImage vfs.VirtualDentry
}

// pruneFolder drops the folder's reference, and returns its subfolders.
func (w *whiteouts) pruneFolder(t *kernel.Task, layers layeredFolder) (subfolders []layeredFolder) {
	folder, inImage := layers.upper, layers.inImage
	if inImage.Ok() {
		defer inImage.DecRef(t)
	}
	// To the guest, nothing in the folder changes.
	for _, field := range []string{"mtime", "ctime"} {
		stamp := privatePointer[*atomicbitops.Int64](folder, "inode", field)
		defer stamp.Store(stamp.Load())
	}
	files, creds := t.Kernel().VFS(), superuser(t)
	here := vfs.MakeVirtualDentry(w.root.upper.Mount(), privatePointer[*vfs.Dentry](folder, "vfsd"))
	whiteout := tmpFSOf(w.root.upper).whiteout().Addr().UnsafePointer()
	for key, child := range childrenOf(folder).Seq2() {
		name, isFolder := key.String(), childrenOf(child).IsValid()
		if !isFolder && private(child, "inode").UnsafePointer() != whiteout {
			continue
		}
		var below vfs.VirtualDentry
		if inImage.Ok() {
			var err error
			below, err = files.GetDentryAt(t, creds, beneath(inImage, name), &vfs.GetDentryOptions{})
			if err != nil && !linuxerr.Equals(linuxerr.ENOENT, err) && !linuxerr.Equals(linuxerr.ENOTDIR, err) {
				continue
			}
		}
		switch {
		case isFolder:
			subfolders = append(subfolders, layeredFolder{child, below})
		case below.Ok():
			below.DecRef(t)
		default:
			// A whiteout that stays does no harm.
			_ = files.UnlinkAt(t, creds, beneath(here, name))
		}
	}
	return subfolders
}
