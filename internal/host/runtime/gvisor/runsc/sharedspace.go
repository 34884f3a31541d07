package runsc

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/platform"
)

// minPiece is how much a first write copies. With gVisor's own 2 MB, one cell of an interpreter would copy nearly all.
const minPiece = 16 << 10

// sharingPlatform shows the guest's processes the shared pages.
type sharingPlatform struct {
	platform.Platform
	shared *sharedPages
}

func (p sharingPlatform) NewAddressSpace() (platform.AddressSpace, error) {
	space, err := p.Platform.NewAddressSpace()
	if err != nil {
		return nil, err
	}
	return &sharingSpace{space, p.shared}, nil
}

func (p sharingPlatform) NewContext(ctx context.Context) platform.Context {
	return &sharingThread{Context: p.Platform.NewContext(ctx), shared: p.shared}
}

type sharingSpace struct {
	platform.AddressSpace
	shared *sharedPages
}

// copyFile is the server's copy. Systrap asks a file only for its descriptor.
type copyFile struct {
	memmap.File
	fd int
}

func (f copyFile) DataFD(memmap.FileRange) (int, error) { return f.fd, nil }

func (s *sharingSpace) MapFile(
	address hostarch.Addr, file memmap.File, pages memmap.FileRange, access hostarch.AccessType, precommit bool,
) error {
	// mapNext maps the next pages from an offset of a file.
	mapNext := func(from memmap.File, offset, length uint64) error {
		if length == 0 {
			return nil
		}
		err := s.AddressSpace.MapFile(address, from, memmap.FileRange{Start: offset, End: offset + length}, access, precommit)
		address += hostarch.Addr(length)
		pages.Start += length
		return err
	}
	if file == memmap.File(s.shared.memory) {
		for each := range within(*s.shared.spans.Load(), pages) {
			if err := mapNext(file, pages.Start, each.Start-pages.Start); err != nil {
				return err
			}
			if err := mapNext(copyFile{fd: s.shared.fd}, each.offset, each.Length()); err != nil {
				return err
			}
		}
	}
	return mapNext(file, pages.Start, pages.Length())
}

func (s *sharingSpace) Unmap(address hostarch.Addr, length uint64) {
	s.AddressSpace.Unmap(address, length)
	s.shared.releaseSoon()
}

func (s *sharingSpace) Release() {
	s.AddressSpace.Release()
	s.shared.releaseSoon()
}

// systrapManager gives systrap its own type of address space.
type systrapManager struct{ platform.MemoryManager }

func (m *systrapManager) AddressSpace() platform.AddressSpace {
	return m.MemoryManager.AddressSpace().(*sharingSpace).AddressSpace
}

// sharingThread runs one thread of the guest. Only that thread's goroutine uses its fields.
type sharingThread struct {
	platform.Context
	shared  *sharedPages
	manager systrapManager
	// lastPiece is what the thread's last write fault copied.
	lastPiece hostarch.AddrRange
}

func (t *sharingThread) PullFullState(space platform.AddressSpace, registers *arch.Context64) error {
	return t.Context.PullFullState(space.(*sharingSpace).AddressSpace, registers)
}

func (t *sharingThread) Switch(
	ctx context.Context, manager platform.MemoryManager, registers *arch.Context64, cpu int32,
) (*linux.SignalInfo, hostarch.AccessType, error) {
	t.manager.MemoryManager = manager
	signal, access, err := t.Context.Switch(ctx, &t.manager, registers, cpu)
	t.manager.MemoryManager = nil
	if access.Write && signal != nil && t.shared.sparePMAs.Load() > 0 {
		t.limitCopy(manager.(*mm.MemoryManager), hostarch.Addr(signal.Addr()))
	}
	return signal, access, err
}

// limitCopy runs before gVisor handles a write fault. Writes in order get ever larger pieces.
func (t *sharingThread) limitCopy(manager *mm.MemoryManager, address hostarch.Addr) {
	start, length := address&^(minPiece-1), hostarch.Addr(minPiece)
	if start == t.lastPiece.End {
		length = min(max(2*t.lastPiece.Length(), minPiece), hostarch.HugePageSize)
	}
	// gVisor never copies beyond a huge page's boundary.
	piece := hostarch.AddrRange{Start: start, End: min(start+length, start.HugeRoundDown()+hostarch.HugePageSize)}
	t.lastPiece = piece
	if !piece.Contains(address) || piece.IsHugePageAligned() {
		return
	}
	table := pageTableOf(manager)
	table.Lock()
	defer table.Unlock()
	if table.split(address, piece, *t.shared.spans.Load()) {
		t.shared.sparePMAs.Add(-2)
	}
}

// wrapSysinfo counts the shared pages as used. gVisor measures its memory file, which lacks them.
func wrapSysinfo(sysinfo kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, control, err := sysinfo(t, number, args)
		shared := sharing.Load()
		if err != nil || shared == nil {
			return result, control, err
		}
		var info linux.Sysinfo
		if _, err = info.CopyIn(t, args[0].Pointer()); err == nil {
			info.FreeRAM -= min(info.FreeRAM, totalLength(*shared.spans.Load()))
			_, err = info.CopyOut(t, args[0].Pointer())
		}
		return result, control, err
	}
}
