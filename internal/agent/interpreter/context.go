package interpreter

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"cubby/internal/agent/interpreter/jupyter"
	"cubby/internal/agent/rpc"
	"cubby/internal/proto/interpreterapi"
)

// The names of the errors that come from the agent, and not from a cell's code.
const (
	// restartingError is the name by which E2B's clients recognise that a Jupyter kernel has died.
	restartingError = "ContextRestarting"
	contextError    = "ContextError"
)

var (
	errRestarted = errors.New("the context was restarted")
	errRemoved   = errors.New("the context was removed")
)

// codeContext runs cells one at a time in a Jupyter kernel, which it starts on demand.
type codeContext struct {
	interpreterapi.Context
	service *Service
	spec    jupyter.Spec
	dialect dialect

	// execLock is held while code is sent to the Jupyter kernel. Waiters are served in order, and can cancel.
	execLock *semaphore.Weighted
	waiting  atomic.Int32

	mu            sync.Mutex
	jupyterKernel *jupyterKernel
	removed       bool
}

// ensureKernel returns a Jupyter kernel that is running or starting. If the previous kernel died while no cell was
// running, lost is the cause.
func (c *codeContext) ensureKernel() (_ *jupyterKernel, lost, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.removed {
		return nil, nil, errRemoved
	}
	if c.jupyterKernel != nil {
		if lost = context.Cause(c.jupyterKernel.lifetime); lost == nil {
			return c.jupyterKernel, nil, nil
		}
	}
	c.jupyterKernel, err = c.launch()
	return c.jupyterKernel, lost, err
}

// start returns once the context has a Jupyter kernel that is ready.
func (c *codeContext) start(ctx context.Context) (*jupyterKernel, error) {
	k, _, err := c.ensureKernel()
	if err != nil {
		return nil, err
	}
	if err = k.awaitReady(ctx); err != nil && ctx.Err() == nil {
		c.forget(k)
	}
	return k, err
}

// forget drops a dead Jupyter kernel whose death has been reported.
func (c *codeContext) forget(k *jupyterKernel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.jupyterKernel == k {
		c.jupyterKernel = nil
	}
}

// stop kills the Jupyter kernel, and fails its running cell with the cause.
func (c *codeContext) stop(cause error) {
	c.mu.Lock()
	k := c.jupyterKernel
	c.jupyterKernel = nil
	c.removed = c.removed || errors.Is(cause, errRemoved)
	c.mu.Unlock()
	if k != nil {
		k.stop(cause)
		<-k.process.Exited()
	}
}

// run executes a cell and reports all its events, including errors.
func (c *codeContext) run(ctx context.Context, cell interpreterapi.Cell, report func(interpreterapi.Event)) {
	c.waiting.Add(1)
	err := c.execLock.Acquire(ctx, 1)
	c.waiting.Add(-1)
	if err != nil {
		return
	}
	k, lost, err := c.ensureKernel()
	if lost != nil {
		report(output(interpreterapi.TypeStderr, fmt.Sprintf("The context lost its state before this cell: %v.\n", lost)))
	}
	if err == nil {
		k, err = c.start(ctx)
	}
	if err != nil {
		c.execLock.Release(1)
		report(failure(contextError, rpc.Message(err)))
		return
	}

	k.ranCell.Store(true)
	if err = k.syncEnv(c.service.settings, cell.Env); err != nil {
		err = fmt.Errorf("the cell was not run, because its variables cannot be set: %w", err)
	} else if ctx.Err() == nil {
		err = k.runCell(ctx, cell.Code, report, func() bool { return c.waiting.Load() > 0 })
	}
	if err != nil {
		c.reportFailure(ctx, k, err, report)
	}
	if len(cell.Env) == 0 || k.lifetime.Err() != nil {
		c.execLock.Release(1)
		return
	}
	// The client need not wait while the cell's environment variables are reverted.
	go func() {
		defer c.execLock.Release(1)
		_ = k.syncEnv(c.service.settings, nil)
	}()
}

func (c *codeContext) reportFailure(ctx context.Context, k *jupyterKernel, err error, report func(interpreterapi.Event)) {
	switch death := context.Cause(k.lifetime); {
	case death == nil:
		report(failure(contextError, rpc.Message(err)))
	case errors.Is(death, errRemoved):
		report(failure(contextError, death.Error()))
	case ctx.Err() == nil:
		event := failure(restartingError, death.Error()+"; the next cell starts with none of the earlier variables")
		event.Traceback = k.lastLog()
		report(event)
		c.forget(k)
		// Restart the Jupyter kernel while the client reads the error. If that fails, the next cell reports it.
		_, _, _ = c.ensureKernel()
	}
}

// warm prepares the Jupyter kernel for its first cell, unless a cell is running.
func (c *codeContext) warm(ctx context.Context) error {
	if !c.execLock.TryAcquire(1) {
		return nil
	}
	defer c.execLock.Release(1)
	k, err := c.start(ctx)
	if err != nil {
		return err
	}
	return k.runSilently(k.dialect.warmUp)
}
