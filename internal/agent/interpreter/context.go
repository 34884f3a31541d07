package interpreter

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"cubby/internal/agent/interpreter/jupyter"
	"cubby/internal/agent/rpc"
	"cubby/internal/proto/interpreterapi"
)

// The names of the errors that come from the agent, and not from a cell's code.
const (
	// restartingError is the name by which E2B's clients know a kernel's death.
	restartingError = "ContextRestarting"
	contextError    = "ContextError"
)

var (
	errRestarted = errors.New("the context was restarted")
	errRemoved   = errors.New("the context was removed")
)

// codeContext runs cells one at a time, in a kernel that it starts whenever it lacks one.
type codeContext struct {
	interpreterapi.Context
	service *Service
	spec    jupyter.Spec
	dialect dialect

	// turn is held by whoever may send code to the kernel. Those who wait get it in order.
	turn    chan struct{}
	waiting atomic.Int32

	mu      sync.Mutex
	kernel  *kernel
	removed bool
}

// ensure returns a kernel that is alive or starting. If the one before it died
// with no cell there to report it, lost is the cause.
func (c *codeContext) ensure() (_ *kernel, lost, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.removed {
		return nil, nil, errRemoved
	}
	if c.kernel != nil {
		if lost = context.Cause(c.kernel.life); lost == nil {
			return c.kernel, nil, nil
		}
	}
	c.kernel, err = c.launch()
	return c.kernel, lost, err
}

// start returns once the context has a kernel that is ready.
func (c *codeContext) start(ctx context.Context) (*kernel, error) {
	k, _, err := c.ensure()
	if err != nil {
		return nil, err
	}
	if err = k.await(ctx); err != nil && ctx.Err() == nil {
		c.forget(k)
	}
	return k, err
}

// forget drops a dead kernel whose death has been reported.
func (c *codeContext) forget(k *kernel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kernel == k {
		c.kernel = nil
	}
}

// stop kills the kernel, and fails its running cell with the cause.
func (c *codeContext) stop(cause error) {
	c.mu.Lock()
	k := c.kernel
	c.kernel, c.removed = nil, c.removed || errors.Is(cause, errRemoved)
	c.mu.Unlock()
	if k != nil {
		k.stop(cause)
		<-k.process.Exited()
	}
}

func (c *codeContext) takeTurn(ctx context.Context) bool {
	c.waiting.Add(1)
	defer c.waiting.Add(-1)
	select {
	case c.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (c *codeContext) endTurn() { <-c.turn }

// run reports all that becomes of a cell, failures included.
func (c *codeContext) run(ctx context.Context, cell interpreterapi.Cell, report func(interpreterapi.Event)) {
	if !c.takeTurn(ctx) {
		return
	}
	k, lost, err := c.ensure()
	if lost != nil {
		report(output(interpreterapi.TypeStderr, fmt.Sprintf("The context lost its state before this cell: %v.\n", lost)))
	}
	if err == nil {
		k, err = c.start(ctx)
	}
	if err != nil {
		c.endTurn()
		report(failure(contextError, rpc.Message(err)))
		return
	}

	if err = k.adjust(c.service.settings, cell.Env); err != nil {
		err = fmt.Errorf("the cell was not run, because its variables cannot be set: %w", err)
	} else if ctx.Err() == nil {
		err = k.runCell(ctx, cell.Code, report, func() bool { return c.waiting.Load() > 0 })
	}
	if err != nil {
		c.reportFailure(ctx, k, err, report)
	}
	if len(cell.Env) == 0 || k.life.Err() != nil {
		c.endTurn()
		return
	}
	// The client need not wait while the cell's variables are taken back.
	go func() {
		defer c.endTurn()
		_ = k.adjust(c.service.settings, nil)
	}()
}

func (c *codeContext) reportFailure(ctx context.Context, k *kernel, err error, report func(interpreterapi.Event)) {
	switch death := context.Cause(k.life); {
	case death == nil:
		report(failure(contextError, rpc.Message(err)))
	case errors.Is(death, errRemoved):
		report(failure(contextError, death.Error()))
	case ctx.Err() == nil:
		event := failure(restartingError, death.Error()+"; the next cell starts with none of the earlier variables")
		event.Traceback = k.lastLog()
		report(event)
		c.forget(k)
		// It starts while the client reads the error. If it cannot, the next cell says so.
		_, _, _ = c.ensure()
	}
}

// warm readies the kernel for its first cell, unless a cell is running.
func (c *codeContext) warm(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		defer c.endTurn()
	default:
		return nil
	}
	k, err := c.start(ctx)
	if err != nil {
		return err
	}
	return k.runSilently(k.dialect.warmUp)
}
