package runsc

import (
	gocontext "context"
	"sync"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"
)

// saveHooks is a file system that is never mounted, since gVisor tells only file systems of saves and restores.
// Every kernel has one from its boot, which its snapshots carry on.
type saveHooks struct {
	vfs.FilesystemImpl
	fs vfs.Filesystem
	// referenced has the start and the end of each range that sharedPages held a reference to at the save.
	referenced []uint64
}

type saveHooksType struct{ vfs.FilesystemType }

var (
	addHooks sync.Once
	// stateDecoded is closed when a restore has decoded the kernel's objects.
	stateDecoded = make(chan struct{})
)

func registerSaveHooks() {
	state.Register((*saveHooks)(nil))
	state.Register((*saveHooksType)(nil))
}

func addSaveHooks(k *kernel.Kernel) {
	addHooks.Do(func() {
		hooks := new(saveHooks)
		hooks.fs.Init(k.VFS(), new(saveHooksType), hooks)
	})
}

func (h *saveHooks) PrepareSave(context.Context) error {
	h.referenced = nil
	if shared := sharing.Load(); shared != nil {
		for _, each := range shared.beginSave() {
			h.referenced = append(h.referenced, each.Start, each.End)
		}
	}
	return nil
}

func (h *saveHooks) BeforeResume(context.Context) {
	if shared := sharing.Load(); shared != nil {
		shared.endSave()
	}
}

func (h *saveHooks) CompleteRestore(ctx context.Context, _ vfs.CompleteRestoreOptions) error {
	addHooks.Do(func() {})
	k := kernel.KernelFromContext(ctx)
	for ; len(h.referenced) > 0; h.referenced = h.referenced[2:] {
		k.MemoryFile().DecRef(memmap.FileRange{Start: h.referenced[0], End: h.referenced[1]})
	}
	if shared := sharing.Load(); shared != nil {
		return shared.begin(k)
	}
	return nil
}

func (*saveHooks) Release(context.Context)    {}
func (*saveHooks) Sync(context.Context) error { return nil }
func (*saveHooks) StateTypeName() string      { return "cubby.saveHooks" }
func (*saveHooks) StateFields() []string      { return []string{"fs", "referenced"} }

func (h *saveHooks) StateSave(sink state.Sink) {
	sink.Save(0, &h.fs)
	sink.Save(1, &h.referenced)
}

func (h *saveHooks) StateLoad(_ gocontext.Context, source state.Source) {
	source.Load(0, &h.fs)
	source.Load(1, &h.referenced)
	source.AfterLoad(func() { close(stateDecoded) })
}

func (*saveHooksType) Name() string                              { return "cubby" }
func (*saveHooksType) StateTypeName() string                     { return "cubby.saveHooksType" }
func (*saveHooksType) StateFields() []string                     { return []string{} }
func (*saveHooksType) StateSave(state.Sink)                      {}
func (*saveHooksType) StateLoad(gocontext.Context, state.Source) {}
