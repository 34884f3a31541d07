package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"cubby/internal/fault"
	"cubby/internal/metrics"
	"cubby/internal/sandbox/capacity"
)

// A machine that is starting can be neither halted nor saved, and the room that it was admitted to may
// be gone. Left alone, such machines take the page cache that saves need, and then nothing moves.
// They hold no work yet, so they are aborted, and ask for room again.

// maxStartAttempts bounds how often one machine is admitted.
const maxStartAttempts = 3

var errStartAborted = fault.New(fault.Unavailable,
	"no room for another sandbox: the host ran short of memory while it started; try again").WithCode(capacity.Code)

// pendingStarts are the starts that were admitted and have not finished, oldest first.
type pendingStarts struct {
	mu     sync.Mutex
	starts []*pendingStart
}

type pendingStart struct {
	cancel  context.CancelCauseFunc
	forPool bool
}

// run calls start with a context that abort may end. If start then fails, the error is errStartAborted.
func (p *pendingStarts) run(ctx context.Context, urgency urgency, start func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	own := &pendingStart{cancel, urgency == forPool}
	p.mu.Lock()
	p.starts = append(p.starts, own)
	p.mu.Unlock()

	err := start(ctx)

	p.mu.Lock()
	p.starts = slices.DeleteFunc(p.starts, func(each *pendingStart) bool { return each == own })
	p.mu.Unlock()
	if err != nil && errors.Is(context.Cause(ctx), errStartAborted) {
		slog.Info("a start was aborted, since the host is short of memory")
		metrics.HostMemoryAction("abort_start")
		return errStartAborted
	}
	return err
}

// abort spares the oldest start that is not a pool's while the host has any memory to give,
// so that one which needs much can still finish.
func (p *pendingStarts) abort(host hostMemory) {
	p.mu.Lock()
	defer p.mu.Unlock()
	spared := slices.IndexFunc(p.starts, func(each *pendingStart) bool { return !each.forPool })
	for i, each := range p.starts {
		if i != spared || host.ForSaves(host.free) <= 0 {
			each.cancel(errStartAborted)
		}
	}
}

// retryAborted repeats a start that was aborted, unless that has taken as long as an admission may.
func retryAborted[T any](start func() (T, error)) (T, error) {
	for attempt, began := 1, time.Now(); ; attempt++ {
		started, err := start()
		if !errors.Is(err, errStartAborted) || attempt == maxStartAttempts || time.Since(began) > admissionPatience {
			return started, err
		}
	}
}
