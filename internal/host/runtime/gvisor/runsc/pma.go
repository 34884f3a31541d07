package runsc

import (
	"iter"
	"reflect"
	"sync"
	"unsafe"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
)

// A pma is gVisor's page table entry for a whole range of addresses: it says which part of which file backs them.
// gVisor exports none of this, so these types mirror its own, and a test compares them.
//
//nolint:unused // Some fields only keep the layout.
type pma struct {
	file                                     memmap.File
	off                                      uint64
	translatePerms, effectivePerms, maxPerms hostarch.AccessType
	needCOW, private                         bool
}

//nolint:unused // Only gVisor uses the index.
type pmaIterator struct {
	node  unsafe.Pointer
	index int
}

//go:linkname firstPMA gvisor.dev/gvisor/pkg/sentry/mm.(*pmaSet).FirstSegment
func firstPMA(set unsafe.Pointer) pmaIterator

//go:linkname findPMA gvisor.dev/gvisor/pkg/sentry/mm.(*pmaSet).FindSegment
func findPMA(set unsafe.Pointer, address hostarch.Addr) pmaIterator

//go:linkname isolatePMA gvisor.dev/gvisor/pkg/sentry/mm.(*pmaSet).Isolate
func isolatePMA(set unsafe.Pointer, at pmaIterator, addresses hostarch.AddrRange) pmaIterator

//go:linkname nextPMA gvisor.dev/gvisor/pkg/sentry/mm.pmaIterator.NextSegment
func nextPMA(pmaIterator) pmaIterator

//go:linkname pmaAddresses gvisor.dev/gvisor/pkg/sentry/mm.pmaIterator.Range
func pmaAddresses(pmaIterator) hostarch.AddrRange

//go:linkname pmaValue gvisor.dev/gvisor/pkg/sentry/mm.pmaIterator.ValuePtr
func pmaValue(pmaIterator) *pma

// pages returns the range of its file that a pma maps.
func (at pmaIterator) pages() memmap.FileRange {
	start := pmaValue(at).off
	return memmap.FileRange{Start: start, End: start + uint64(pmaAddresses(at).Length())}
}

// pageTable is the pmas of one address space. Its methods need the lock.
type pageTable struct {
	sync.Locker
	set unsafe.Pointer
}

func pageTableOf(manager *mm.MemoryManager) pageTable {
	value := reflect.ValueOf(manager)
	return pageTable{privatePointer[sync.Locker](value, "activeMu"), private(value, "pmas").Addr().UnsafePointer()}
}

func (t pageTable) all() iter.Seq[pmaIterator] {
	return func(yield func(pmaIterator) bool) {
		for at := firstPMA(t.set); at.node != nil && yield(at); {
			at = nextPMA(at)
		}
	}
}

// makeCopyOnWrite does to the private pages in spans what fork does to all. Nothing may have mapped them yet.
func (t pageTable) makeCopyOnWrite(spans []span) {
	for at := firstPMA(t.set); at.node != nil; at = nextPMA(at) {
		if !pmaValue(at).private {
			continue
		}
		for shared := range within(spans, at.pages()) {
			start := pmaAddresses(at).Start + hostarch.Addr(shared.Start-pmaValue(at).off)
			at = isolatePMA(t.set, at, hostarch.AddrRange{Start: start, End: start + hostarch.Addr(shared.Length())})
			value := pmaValue(at)
			value.needCOW, value.effectivePerms.Write, value.maxPerms.Write = true, false, false
			break // The rest is now the next pma.
		}
	}
}

// split gives a piece a pma of its own if a write to address would copy pages of spans, so that gVisor copies
// only that piece. A split changes nothing else.
func (t pageTable) split(address hostarch.Addr, piece hostarch.AddrRange, spans []span) bool {
	at := findPMA(t.set, address)
	if at.node == nil || !pmaValue(at).private || !pmaValue(at).needCOW || piece.IsSupersetOf(pmaAddresses(at)) {
		return false
	}
	for range within(spans, at.pages()) {
		isolatePMA(t.set, at, piece)
		return true
	}
	return false
}
