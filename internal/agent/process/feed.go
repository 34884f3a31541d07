package process

import (
	"slices"
	"sync"

	"connectrpc.com/connect"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/spawn"
	"cubby/internal/proto/processpb"
	"cubby/internal/util/textcut"
	"cubby/internal/util/wait"
)

const (
	// backpressureBytes is how far a command may run ahead of its fastest reader.
	backpressureBytes = 256 << 10
	// maxLagBytes is how far a reader may fall behind before it is dropped.
	maxLagBytes = 8 << 20
	// maxChunkBytes bounds the merging of output into one event.
	maxChunkBytes = 64 << 10
	// chunkOverhead is charged for each chunk, so that the number of tiny chunks is bounded too.
	chunkOverhead = 64
)

type chunk struct {
	stream spawn.Stream
	data   []byte
}

// feed broadcasts one command's output to its current readers.
type feed struct {
	mu sync.Mutex
	// drained is signalled when a reader catches up, subscribes or unsubscribes.
	drained sync.Cond
	readers []*reader
	// unfinished holds, for each stream, a trailing incomplete UTF-8 character. Some clients decode each event
	// separately.
	unfinished [spawn.Terminal + 1][]byte
	end        *processpb.ProcessEvent_EndEvent
}

// reader is one client's subscription to a feed. It is guarded by feed.mu.
type reader struct {
	ready   wait.Signal
	queue   []chunk
	behind  int
	dropped bool
}

func newFeed() *feed {
	f := &feed{}
	f.drained.L = &f.mu
	return f
}

func (f *feed) subscribe() *reader {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := &reader{ready: wait.NewSignal()}
	f.readers = append(f.readers, r)
	if f.end != nil {
		r.ready.Notify()
	}
	f.drained.Broadcast()
	return r
}

func (f *feed) unsubscribe(r *reader) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.readers = slices.DeleteFunc(f.readers, func(other *reader) bool { return other == r })
	f.drained.Broadcast()
}

// publish blocks until some reader has buffer space. With no reader, output is discarded.
func (f *feed) publish(stream spawn.Stream, data []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.readers) > 0 && !slices.ContainsFunc(f.readers, (*reader).hasSpace) {
		f.drained.Wait()
	}
	if held := f.unfinished[stream]; len(held) > 0 {
		data = append(held, data...)
	}
	whole := textcut.TrimEnd(data)
	f.unfinished[stream] = slices.Clone(data[len(whole):])
	f.enqueueLocked(stream, whole)
}

func (f *feed) finish(end *processpb.ProcessEvent_EndEvent) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for stream, held := range f.unfinished {
		f.enqueueLocked(spawn.Stream(stream), held)
	}
	f.end = end
	for _, r := range f.readers {
		r.ready.Notify()
	}
}

func (f *feed) enqueueLocked(stream spawn.Stream, data []byte) {
	if len(data) == 0 {
		return
	}
	for _, r := range f.readers {
		r.add(stream, data)
	}
	f.readers = slices.DeleteFunc(f.readers, func(r *reader) bool { return r.dropped })
}

// take returns a reader's queued output, and the end event if no more output will follow.
func (f *feed) take(r *reader) ([]chunk, *processpb.ProcessEvent_EndEvent, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.dropped {
		return nil, nil, rpc.Errorf(connect.CodeResourceExhausted,
			"this reader fell more than %d MB behind another reader of the command: connect again", maxLagBytes>>20)
	}
	chunks := r.queue
	r.queue, r.behind = nil, 0
	f.drained.Broadcast()
	return chunks, f.end, nil
}

func (r *reader) hasSpace() bool { return r.behind < backpressureBytes }

func (r *reader) add(stream spawn.Stream, data []byte) {
	defer r.ready.Notify()
	r.behind += len(data)
	last := len(r.queue) - 1
	switch {
	case r.behind > maxLagBytes:
		r.queue, r.dropped = nil, true
	case last >= 0 && r.queue[last].stream == stream && len(r.queue[last].data)+len(data) <= maxChunkBytes:
		r.queue[last].data = append(r.queue[last].data, data...)
	default:
		r.queue = append(r.queue, chunk{stream, slices.Clone(data)})
		r.behind += chunkOverhead
	}
}
