package runsc

import (
	"errors"
	"iter"
	"reflect"
	"sync"

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/overlay"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// rootFS is the guest's root: an overlay of the image and a tmpfs, whose pages lie in the filestore on the host's disk.
type rootFS struct {
	upper, lower vfs.VirtualDentry
	filestore    *pgalloc.MemoryFile
	// names is the overlay's rename lock, which keeps other tasks from looking up or changing a name.
	names sync.Locker
}

func (r *rootFS) find(t *kernel.Task) error {
	for fs := range filesystems(t) {
		if fs.FilesystemType().Name() != overlay.Name {
			continue
		}
		impl := reflect.ValueOf(fs.Impl())
		layers := privatePointer[*overlay.FilesystemOptions](impl, "opts")
		if !layers.UpperRoot.Ok() {
			continue
		}
		// No overlay that the guest mounts can be backed by the host's disk.
		if store := tmpfs.MemoryFileOf(layers.UpperRoot.Mount().Filesystem()); store != nil && store.IsDiskBacked() {
			*r = rootFS{layers.UpperRoot, layers.LowerRoots[0], store, privatePointer[sync.Locker](impl, "renameMu")}
			return nil
		}
	}
	return errors.New("the root is not an overlay on a filestore")
}

func filesystems(t *kernel.Task) iter.Seq[*vfs.Filesystem] {
	return func(yield func(*vfs.Filesystem) bool) {
		wanted := true
		for _, fs := range t.Kernel().VFS().GetFilesystems() {
			wanted = wanted && yield(fs)
			fs.DecRef(t)
		}
	}
}

func superuser(t *kernel.Task) *auth.Credentials {
	return auth.NewRootCredentials(t.Kernel().RootUserNamespace())
}

func beneath(dir vfs.VirtualDentry, path string) *vfs.PathOperation {
	return &vfs.PathOperation{Root: dir, Start: dir, Path: fspath.Parse(path)}
}

// tmpFS gives access to the internals of gVisor's tmpfs.
type tmpFS struct{ impl reflect.Value }

func tmpFSOf(file vfs.VirtualDentry) tmpFS {
	return tmpFS{reflect.ValueOf(file.Mount().Filesystem().Impl())}
}

// maxInodes is the option nr_inodes, which gVisor takes from no spec and no remount.
func (fs tmpFS) maxInodes() *uint64 { return privatePointer[*uint64](fs.impl, "maxInodes") }

func (fs tmpFS) inodes() int64 {
	return int64(privatePointer[*atomicbitops.Uint64](fs.impl, "inodesUsed").Load())
}

// whiteout is the one inode that all whiteouts share. It lasts from the first of them on.
func (fs tmpFS) whiteout() reflect.Value { return private(fs.impl, "ovlWhiteout", "inode") }

// savedNumber returns a spare counter that is saved with the machine: the whiteouts' birth time, which nothing reads.
func (fs tmpFS) savedNumber() *atomicbitops.Int64 {
	return privatePointer[*atomicbitops.Int64](fs.whiteout(), "btime")
}

func (fs tmpFS) whiteouts() int64 {
	inode := fs.whiteout()
	if !inode.IsValid() {
		return 0
	}
	// One link is the file system's own.
	return int64(privatePointer[*atomicbitops.Uint32](inode, "nlink").Load()) - 1
}

// hardLinks counts the names beyond one for each file, which takes a walk of the whole tree.
func (fs tmpFS) hardLinks() int64 {
	lock := privatePointer[sync.Locker](fs.impl, "mu")
	lock.Lock()
	defer lock.Unlock()
	return max(0, countNames(private(fs.impl, "root"))-fs.inodes())
}

// countNames keeps its own stack, since folders can nest as deep as there may be files.
func countNames(root reflect.Value) int64 {
	names := int64(1)
	for pending := []reflect.Value{childrenOf(root)}; len(pending) > 0; {
		children := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		for _, child := range children.Seq2() {
			names++
			if below := childrenOf(child); below.IsValid() {
				pending = append(pending, below)
			}
		}
	}
	return names
}

// childrenOf returns a folder's map of names to dentries, and the zero Value for anything else.
func childrenOf(dentry reflect.Value) reflect.Value {
	return private(dentry, "inode", "impl", "childMap")
}
