package machine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"cubby/internal/host/capacity"
	"cubby/internal/util/apierr"
	"cubby/internal/util/metrics"
)

// A machine that is starting can be neither halted nor saved, and the room that it was admitted to may
// be gone. Left alone, such machines take the page cache that saves need, and then nothing moves.
// They hold no work yet, so they are aborted, and ask for room again.

// maxStartAttempts bounds how often one machine is admitted.
const maxStartAttempts = 3

var errStartAborted = apierr.New(apierr.Unavailable,
	"no room for another sandbox: the host ran short of memory while it started; try again").WithCode(capacity.Code)

// pendingStarts are the starts that were admitted and have not finished, oldest first.
type pendingStarts struct {
	mu      sync.Mutex
	cancels []*context.CancelCauseFunc
}

// run calls start with a context that abort may end. If start then fails, the error is errStartAborted.
func (p *pendingStarts) run(ctx context.Context, start func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	p.mu.Lock()
	p.cancels = append(p.cancels, &cancel)
	p.mu.Unlock()

	err := start(ctx)

	p.mu.Lock()
	p.cancels = slices.DeleteFunc(p.cancels, func(each *context.CancelCauseFunc) bool { return each == &cancel })
	p.mu.Unlock()
	if err != nil && errors.Is(context.Cause(ctx), errStartAborted) {
		metrics.HostMemoryAction("abort_start")
		return errStartAborted
	}
	return err
}

// abort spares the oldest start while the host has any memory to give, so that one which needs much can still finish.
func (p *pendingStarts) abort(host hostMemory) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, cancel := range p.cancels {
		if i > 0 || host.ForSaves(host.free) <= 0 {
			(*cancel)(errStartAborted)
		}
	}
}
