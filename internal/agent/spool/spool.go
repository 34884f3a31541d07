// Package spool keeps a bounded log of interleaved output streams, which can be
// read from any offset. The newest part is in memory and the rest on disk.
package spool

import (
	"fmt"
	"sort"
	"sync"

	"connectrpc.com/connect"

	"cubby/internal/agent/rpc"
)

// workingPages stay in memory even when the disk has room, so that output which
// is short, or promptly freed, never touches it.
const workingPages = 2

type Options struct {
	// PageSize is the unit in which output is written to disk or dropped.
	PageSize int
	// MaxPages bounds the whole spool.
	MaxPages int
	// MemoryPages bounds the part in memory, which grows while the disk is full.
	MemoryPages int
	// DropOldest makes a full spool drop its oldest page, rather than block the writer.
	DropOldest bool
	// OpenFile is called whenever the spool begins to need the disk.
	OpenFile func() (File, error)
}

// Chunk is a run of bytes from one stream. Its data must not be changed.
type Chunk struct {
	Offset uint64
	Stream byte
	Data   []byte
}

// Spool is safe for several writers and readers.
type Spool struct {
	options Options

	mu sync.Mutex
	// pages are in log order; the pages on disk come first.
	pages []*page
	disk  disk
	// The log holds the bytes from first up to next.
	first, next uint64
	finished    bool
	// changed is closed at the next change. It is nil if nobody waits.
	changed chan struct{}
}

func New(options Options) *Spool {
	return &Spool{options: options, disk: disk{open: options.OpenFile, slotSize: options.PageSize}}
}

// Write appends data. Without DropOldest, it blocks while the spool is full, until Free makes space.
func (s *Spool) Write(stream byte, data []byte) {
	for {
		n, changed := s.tryWrite(stream, data)
		if data = data[n:]; len(data) == 0 {
			return
		}
		<-changed
	}
}

// tryWrite appends what fits. If data is left over, the returned channel is closed when a retry may succeed.
func (s *Spool) tryWrite(stream byte, data []byte) (int, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := 0
	for taken < len(data) {
		n := 0
		if len(s.pages) > 0 {
			n = s.pages[len(s.pages)-1].add(stream, data[taken:], s.options.PageSize)
		}
		if n == 0 && !s.addPageLocked() {
			return taken, s.nextChangeLocked()
		}
		if n > 0 {
			taken += n
			s.next += uint64(n)
			s.notifyLocked()
		}
	}
	return taken, nil
}

func (s *Spool) addPageLocked() bool {
	for {
		if len(s.pages) < s.options.MaxPages && s.spillToDiskLocked() {
			p := &page{start: s.next, end: s.next}
			if s.next >= uint64(s.options.PageSize) {
				// Output that has filled one page is likely to fill another.
				p.records = make([]byte, 0, s.options.PageSize)
			}
			s.pages = append(s.pages, p)
			return true
		}
		if !s.options.DropOldest {
			return false
		}
		s.discardLocked(s.pages[0].end)
	}
}

// spillToDiskLocked moves old pages to disk, and reports whether another page fits in memory.
func (s *Spool) spillToDiskLocked() bool {
	for len(s.pages)-s.disk.used() >= workingPages {
		// A full disk is not an error here: the command's message about the full disk must still get through.
		if s.disk.store(s.pages[s.disk.used()]) != nil {
			break
		}
	}
	return len(s.pages)-s.disk.used() < s.options.MemoryPages
}

func (s *Spool) discardLocked(offset uint64) {
	s.first = max(s.first, offset)
	for len(s.pages) > 0 && s.pages[0].end <= s.first {
		if s.pages[0].records == nil {
			s.disk.remove(s.pages[0])
		}
		s.pages[0], s.pages = nil, s.pages[1:]
	}
}

// Finish tells readers that nothing more will be written.
func (s *Spool) Finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	s.notifyLocked()
}

// Free discards the bytes before an offset.
func (s *Spool) Free(offset uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkOffsetLocked(offset); err != nil {
		return err
	}
	s.discardLocked(offset)
	s.notifyLocked()
	return nil
}

// Range returns the offsets of the first byte held and of the next to be written.
func (s *Spool) Range() (first, next uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.first, s.next
}

// Batch is the result of one Read.
type Batch struct {
	// Lost counts the discarded bytes between the requested offset and the first chunk.
	Lost   uint64
	Chunks []Chunk
	// Next is the offset to read next.
	Next uint64
	// Finished is true if Next is the final end of the log.
	Finished bool
	// Changed is set if Next is the current end of an unfinished log. It is closed at the next change.
	Changed <-chan struct{}
}

// Read returns at most a page from an offset, without blocking.
func (s *Spool) Read(offset uint64) (Batch, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkOffsetLocked(offset); err != nil {
		return Batch{}, err
	}
	from := max(offset, s.first)
	batch := Batch{Lost: from - offset, Next: from}
	if from < s.next {
		p := s.pages[sort.Search(len(s.pages), func(i int) bool { return s.pages[i].end > from })]
		// A page is append-only, so chunks can share its memory.
		records := p.records
		if records == nil {
			var err error
			if records, err = s.disk.load(p); err != nil {
				return Batch{}, fmt.Errorf("read spooled output: %w", err)
			}
		}
		batch.Chunks, batch.Next = decode(records, p.start, from), p.end
	}
	if batch.Next == s.next {
		batch.Finished = s.finished
		if !s.finished {
			batch.Changed = s.nextChangeLocked()
		}
	}
	return batch, nil
}

func (s *Spool) checkOffsetLocked(offset uint64) error {
	if offset > s.next {
		return rpc.Errorf(connect.CodeOutOfRange, "the offset is beyond the end of the output: %d is past %d", offset, s.next)
	}
	return nil
}

func (s *Spool) nextChangeLocked() <-chan struct{} {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

func (s *Spool) notifyLocked() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}
