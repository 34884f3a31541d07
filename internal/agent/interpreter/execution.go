package interpreter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"cubby/internal/agent/interpreter/jupyter"
	"cubby/internal/proto/interpreterapi"
)

const (
	// interruptGraceSeconds is how long a cancelled cell may keep the next cell waiting.
	interruptGraceSeconds = 10
	// silentTimeout bounds the run time of Cubby's own code in a Jupyter kernel.
	silentTimeout = 2 * time.Minute
)

// execution is one execute request and its progress.
type execution struct {
	code   string
	silent bool
	report func(interpreterapi.Event)
	// hasWaiters reports whether another cell is waiting for the Jupyter kernel.
	hasWaiters func() bool

	// marker, if set, must appear in the output before the execution ends.
	marker string

	// begun, replied and idle record the execute_input, execute_reply and idle status subscription.
	begun, replied, idle bool
	failed               bool
	reply                jupyter.Content
}

// run returns when the Jupyter kernel has finished the code, or with the cause of the kernel's death. Cancelling ctx
// interrupts the code, which must still finish before more code can run.
func (k *jupyterKernel) run(ctx context.Context, subscription *jupyter.Subscription, e *execution) error {
	code := e.code
	if k.dialect.wrap != nil {
		code = k.dialect.wrap(code)
	}
	id, err := k.client.Execute(code, e.silent)
	if err != nil {
		k.loseConnection(err)
		return context.Cause(k.lifetime)
	}

	var probeTimer, cancelTicks <-chan time.Time
	probe := channelProbe{ping: k.client.Ping}
	cancelled, interrupted, keptWaiting := ctx.Done(), false, 0
	for !e.replied || !e.idle || e.marker != "" && e.reply.Status == "ok" {
		select {
		case message := <-subscription.Messages:
			e.handle(message, message.Parent == id || message.Piped)
			if probe.handle(message) && e.replied != e.idle {
				return k.finishIncomplete(e)
			}
			probeTimer = nil
			if e.replied != e.idle {
				probeTimer = time.After(probeInterval)
			}
		case text := <-k.notices:
			e.report(output(interpreterapi.TypeStderr, text+"\n"))
		case <-probeTimer:
			if err := probe.send(); err != nil {
				k.loseConnection(err)
			}
			probeTimer = time.After(probeInterval)
		case <-k.lifetime.Done():
			return context.Cause(k.lifetime)
		case <-cancelled:
			cancelled, cancelTicks = nil, time.Tick(time.Second)
		case <-cancelTicks:
			// Code that cleans up after an interrupt may take as long as it likes while no other cell is waiting.
			if e.hasWaiters() {
				interrupted, e.begun = false, true
				keptWaiting++
			}
			if keptWaiting > interruptGraceSeconds {
				k.stop(fmt.Errorf("an earlier cell ignored its interrupt for %d seconds", interruptGraceSeconds))
			}
		}
		// A Jupyter kernel ignores an interrupt that arrives before the code has begun.
		if cancelTicks != nil && e.begun && !interrupted && !e.replied && !e.idle {
			interrupted = true
			k.interrupt()
		}
	}
	return nil
}

// handle processes a message. own is false if the message belongs to an earlier request.
func (e *execution) handle(message jupyter.Message, own bool) {
	// Output from threads and timers is attributed to the cell that started them, and must still be shown.
	if !own && message.Type != "stream" && (e.marker == "" || message.Type == "status" || message.Type == "execute_reply") {
		return
	}
	if e.marker != "" && strings.Contains(message.Text, e.marker) {
		message.Text, e.marker = strings.Replace(message.Text, e.marker, "", 1), ""
	}
	switch message.Type {
	case "status":
		e.idle = e.idle || message.State == "idle"
	case "execute_input":
		e.begun = true
		if !e.silent {
			e.report(interpreterapi.Event{Type: interpreterapi.TypeCount, Count: message.Count})
		}
	case "execute_reply":
		e.replied, e.reply = true, message.Content
	default:
		if event, ok := eventOf(message); ok {
			e.failed = e.failed || event.Type == interpreterapi.TypeError
			e.report(event)
		}
	}
}

// finishIncomplete ends an execution whose execute_reply or idle status will never arrive.
func (k *jupyterKernel) finishIncomplete(e *execution) error {
	if !e.idle {
		e.report(output(interpreterapi.TypeStderr,
			"The kernel dropped messages, so some of this cell's output may be missing.\n"))
	} else if k.dialect.mayBeLeftBusy {
		k.stop(errors.New("the kernel gave up on a cell that may still have been running"))
	}
	return context.Cause(k.lifetime)
}

// runCell runs a user's code, and makes sure that a failure produces an error event.
func (k *jupyterKernel) runCell(
	ctx context.Context, code string, report func(interpreterapi.Event), hasWaiters func() bool,
) error {
	e := &execution{code: code, report: report, hasWaiters: hasWaiters}
	subscription := k.client.Subscribe()
	err := k.run(ctx, subscription, e)
	if err == nil && k.dialect.printLast != nil {
		err = k.collectLateOutput(ctx, subscription, e)
	}
	subscription.Close()
	if err != nil || e.failed || !e.replied || e.reply.Status == "ok" || ctx.Err() != nil {
		return err
	}
	cause := errorOf(e.reply)
	if k.dialect.diagnose != nil {
		if found, err := k.failureOf(k.dialect.diagnose(code)); err == nil && found != nil {
			cause = &interpreterapi.Error{Name: found.Name, Value: strings.TrimPrefix(found.Value, found.Name+": ")}
		}
	}
	report(interpreterapi.Event{Type: interpreterapi.TypeError, Error: cause})
	return nil
}

// collectLateOutput reports the output that a Jupyter kernel sends after it has reported a cell as finished.
func (k *jupyterKernel) collectLateOutput(ctx context.Context, subscription *jupyter.Subscription, of *execution) error {
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), silentTimeout)
		defer cancel()
	}
	marker := rand.Text()
	return k.run(ctx, subscription, &execution{
		code: k.dialect.printLast(marker), silent: true, report: of.report, hasWaiters: of.hasWaiters, marker: marker,
	})
}

// runSilently runs Cubby's own code and discards its output. Empty code is skipped.
func (k *jupyterKernel) runSilently(code string) error {
	if code == "" {
		return nil
	}
	failure, err := k.failureOf(code)
	if err == nil && failure != nil {
		err = fmt.Errorf("%s: %s", failure.Name, failure.Value)
	}
	return err
}

// failureOf runs code silently, and returns the error that the code raised, if any.
func (k *jupyterKernel) failureOf(code string) (*interpreterapi.Error, error) {
	ctx, cancel := context.WithTimeout(context.Background(), silentTimeout)
	defer cancel()
	e := &execution{code: code, silent: true, report: func(interpreterapi.Event) {}, hasWaiters: func() bool { return true }}
	subscription := k.client.Subscribe()
	defer subscription.Close()
	if err := k.run(ctx, subscription, e); err != nil || !e.replied || e.reply.Status == "ok" {
		return nil, err
	}
	return errorOf(e.reply), nil
}
