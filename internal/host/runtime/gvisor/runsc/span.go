package runsc

import (
	"iter"
	"sort"

	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// span says that a range of gVisor's memory file has its contents at an offset of another file.
// A slice of spans is always in order, with no overlap.
type span struct {
	memmap.FileRange
	offset uint64
}

// part returns what the span has of a range that overlaps it.
func (s span) part(of memmap.FileRange) span {
	of = of.Intersect(s.FileRange)
	return span{of, s.offset + of.Start - s.Start}
}

// appendSpan joins next to the last span where they touch or overlap, in both files. It must not start earlier.
func appendSpan(spans []span, next span) []span {
	if len(spans) > 0 {
		if last := &spans[len(spans)-1]; next.Start <= last.End && next.offset == last.offset+next.Start-last.Start {
			last.End = max(last.End, next.End)
			return spans
		}
	}
	return append(spans, next)
}

// within yields the parts of spans that lie in a range.
func within(spans []span, of memmap.FileRange) iter.Seq[span] {
	return func(yield func(span) bool) {
		first := sort.Search(len(spans), func(i int) bool { return spans[i].End > of.Start })
		for _, each := range spans[first:] {
			if each.Start >= of.End || !yield(each.part(of)) {
				return
			}
		}
	}
}

func totalLength(spans []span) (length uint64) {
	for _, each := range spans {
		length += each.Length()
	}
	return length
}
