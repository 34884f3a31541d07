package runsc

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"cubby/internal/host/runtime/gvisor"
)

// A clone's processes keep their mappings, and gVisor keeps its memory file. Their private pages become copy-on-write,
// as after a fork, and are backed by the server's copy wherever gVisor or a process maps that part of the memory file.
// An extra reference to them makes every write copy, also when only one process has them. A save reads them as it
// reads any page, so a clone's snapshot stands alone.

// The host allows a process 65,530 mappings. A pma takes one in its guest process, and a span two in the kernel.
const (
	// maxPMAs is the most that sharing may bring an address space to. Beyond it, a write copies up to 2 MB.
	maxPMAs = 24_000
	// maxFirstSpans are chosen at the restore. Releasing their middles makes more, up to maxSpans.
	maxFirstSpans, maxSpans = 4_000, 16_000
)

// releaseDelay batches the release of pages that have been copied or unmapped.
const releaseDelay = time.Second

// sharedPages is the kernel's side of the sharing.
type sharedPages struct {
	// fd is the server's copy, and runs are its contents.
	fd     int
	runs   []span
	status *gvisor.Status
	memory *pgalloc.MemoryFile

	// spans are the pages that are shared now. The slice is never changed in place.
	spans atomic.Pointer[[]span]
	// sparePMAs is how many more pmas may be made by splitting.
	sparePMAs  atomic.Int64
	releaseDue atomic.Bool

	// mu orders releases and saves, since gVisor's memory file must not change while it is saved.
	mu     sync.Mutex
	saving bool
}

// sharing is nil unless this kernel restores a clone. It is set before the restore begins.
var sharing atomic.Pointer[sharedPages]

// prepareSharing takes over the descriptors of the pages' metadata and of the server's copy, and returns the one that gVisor
// is to read the metadata from. That is a pipe which waits for the rest of the restore, so that little is loaded in vain.
func prepareSharing(metadataFD, copyFD int, status *gvisor.Status) (int, error) {
	file := os.NewFile(uintptr(metadataFD), "metadata")
	defer file.Close()
	metadata, err := io.ReadAll(file)
	runs, parseErr := anonymousRuns(metadata)
	var pipe [2]int
	if err := errors.Join(err, parseErr, unix.Pipe2(pipe[:], unix.O_CLOEXEC)); err != nil {
		return 0, err
	}
	writer := os.NewFile(uintptr(pipe[1]), "metadata")
	go func() {
		<-stateDecoded
		_, _ = writer.Write(metadata) // The restore reports a short read.
		writer.Close()
	}()

	var offset uint64
	for i := range runs {
		runs[i].offset = offset
		offset += runs[i].Length()
	}
	s := &sharedPages{fd: copyFD, runs: runs, status: status}
	s.spans.Store(new([]span))
	sharing.Store(s)
	recounts := make(chan os.Signal, 1)
	signal.Notify(recounts, gvisor.RecountSignal)
	go func() {
		for range recounts {
			s.release()
		}
	}()
	return pipe[0], nil
}

// begin runs once the kernel has been restored, before any task does.
func (s *sharedPages) begin(k *kernel.Kernel) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.memory = k.MemoryFile()
	var tables []pageTable
	seen := map[*mm.MemoryManager]bool{nil: true}
	for _, task := range k.TaskSet().Root.Tasks() {
		if manager := task.MemoryManager(); !seen[manager] {
			seen[manager] = true
			tables = append(tables, pageTableOf(manager))
		}
	}
	spans := s.choose(tables)
	skipLoading(s.memory, spans)
	for _, table := range tables {
		table.Lock()
		table.makeCopyOnWrite(spans)
		table.Unlock()
	}
	for _, each := range spans {
		s.memory.IncRef(each.FileRange, 0)
		if err := s.mapInKernel(each, s.fd, unix.PROT_READ); err != nil {
			return err
		}
		// Free what the loader had read. gVisor's own Decommit would stop counting the pages, and saving them.
		const punch = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
		if err := unix.Fallocate(s.memory.FD(), punch, int64(each.Start), int64(each.Length())); err != nil {
			return os.NewSyscallError("fallocate", err)
		}
	}
	s.spans.Store(&spans)
	s.publish(totalLength(spans))
	return nil
}

// choose returns the parts of the runs that are private to processes. The rest, such as System V segments, is written in place.
func (s *sharedPages) choose(tables []pageTable) (spans []span) {
	var found []span
	mostPMAs := 0
	for _, table := range tables {
		count := 0
		table.Lock()
		for at := range table.all() {
			if count++; pmaValue(at).private {
				found = slices.AppendSeq(found, within(s.runs, at.pages()))
			}
		}
		table.Unlock()
		mostPMAs = max(mostPMAs, count)
	}
	byStart := func(a, b span) int { return cmp.Compare(a.Start, b.Start) }
	slices.SortFunc(found, byStart)
	for _, each := range found {
		spans = appendSpan(spans, each)
	}
	if allowed := max(min(maxFirstSpans, (maxPMAs-mostPMAs)/2), 0); len(spans) > allowed {
		slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(b.Length(), a.Length()) })
		spans = spans[:allowed]
		slices.SortFunc(spans, byStart)
	}
	s.sparePMAs.Store(int64(maxPMAs - mostPMAs - 2*len(spans)))
	return spans
}

// mapInKernel replaces the kernel's own mapping of some pages of the memory file. It waits for reads into them.
func (s *sharedPages) mapInKernel(pages span, fd, protection int) error {
	const flags = unix.MAP_SHARED | unix.MAP_FIXED
	blocks, err := s.memory.MapInternal(pages.FileRange, hostarch.Read)
	for offset := int64(pages.offset); err == nil && !blocks.IsEmpty(); blocks = blocks.Tail() {
		block := blocks.Head().ToSlice()
		_, err = unix.MmapPtr(fd, offset, unsafe.Pointer(&block[0]), uintptr(len(block)), protection, flags)
		offset += int64(len(block))
	}
	return err
}

func (s *sharedPages) publish(bytes uint64) {
	atomic.StoreUint32(&s.status.SharedPages, uint32(bytes/hostarch.PageSize))
	atomic.AddUint32(&s.status.Recounts, 1)
}

func (s *sharedPages) releaseSoon() {
	if !s.releaseDue.Swap(true) {
		time.AfterFunc(releaseDelay, func() {
			s.releaseDue.Store(false)
			s.release()
		})
	}
}

// release gives gVisor back the pages that no process has any more, which the guest would otherwise count as used.
func (s *sharedPages) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.saving {
		s.releaseLocked()
	}
}

func (s *sharedPages) releaseLocked() {
	held := *s.spans.Load()
	var kept []span
	var unused []memmap.FileRange
	var usedBytes uint64
	for i, each := range held {
		// Only a holder of a page can add a reference, so one that has none but ours stays unused.
		for rest := each.FileRange; rest.Length() > 0; {
			used, found := s.memory.FirstSharedRange(rest)
			if !found {
				used = memmap.FileRange{Start: rest.End, End: rest.End}
			}
			usedBytes += used.Length()
			gap := memmap.FileRange{Start: rest.Start, End: used.Start}
			if isMiddle := found && gap.Start > each.Start; isMiddle && len(kept)+len(held)-i > maxSpans {
				used.Start = gap.Start
			} else if gap.Length() > 0 {
				unused = append(unused, gap)
			}
			if found {
				kept = appendSpan(kept, each.part(used))
			}
			rest.Start = used.End
		}
	}
	// Before gVisor can use the pages again.
	s.spans.Store(&kept)
	for _, pages := range unused {
		// A failure only leaves the pages counted.
		if s.mapInKernel(span{pages, pages.Start}, s.memory.FD(), unix.PROT_READ|unix.PROT_WRITE) == nil {
			s.memory.DecRef(pages)
		}
	}
	s.publish(usedBytes)
}

// beginSave returns the pages whose extra references the save will hold.
func (s *sharedPages) beginSave() []span {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releaseLocked()
	s.saving = true
	return *s.spans.Load()
}

func (s *sharedPages) endSave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saving = false
}
