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
	// stubbornSeconds is how long an abandoned cell may keep the next one waiting.
	stubbornSeconds = 10
	// silentTimeout bounds Cubby's own code in a kernel.
	silentTimeout = 2 * time.Minute
)

// execution is one piece of code in a kernel.
type execution struct {
	code   string
	silent bool
	report func(interpreterapi.Event)
	// awaited reports whether another cell is waiting for the kernel.
	awaited func() bool

	// mark, until it has been printed, keeps the execution from ending.
	mark string

	// begun, replied and idle are the steps that the kernel has announced.
	begun, replied, idle bool
	failed               bool
	reply                jupyter.Content
}

// run returns when the kernel has finished, or with the cause of its death.
// Ending ctx interrupts the code, which must still finish before more can run.
func (k *kernel) run(ctx context.Context, exchange *jupyter.Exchange, e *execution) error {
	code := e.code
	if k.dialect.wrap != nil {
		code = k.dialect.wrap(code)
	}
	id, err := k.client.Execute(code, e.silent)
	if err != nil {
		k.loseConnection(err)
		return context.Cause(k.life)
	}

	var straggler, nag <-chan time.Time
	roll := rollCall{ping: k.client.Ping}
	abandoned, interrupted, keptWaiting := ctx.Done(), false, 0
	for !e.replied || !e.idle || e.mark != "" && e.reply.Status == "ok" {
		select {
		case message := <-exchange.Messages:
			e.take(message, message.Parent == id || message.Piped)
			if roll.take(message) && e.replied != e.idle {
				return k.giveUpOnEnding(e)
			}
			if straggler = nil; e.replied != e.idle {
				straggler = time.After(stragglerWait)
			}
		case text := <-k.notices:
			e.report(output(interpreterapi.TypeStderr, text+"\n"))
		case <-straggler:
			if err := roll.call(); err != nil {
				k.loseConnection(err)
			}
			straggler = time.After(stragglerWait)
		case <-k.life.Done():
			return context.Cause(k.life)
		case <-abandoned:
			abandoned, nag = nil, time.Tick(time.Second)
		case <-nag:
			// Code that cleans up after an interrupt is left in peace for as long as nobody needs the kernel.
			if e.awaited() {
				interrupted, e.begun = false, true
				keptWaiting++
			}
			if keptWaiting > stubbornSeconds {
				k.stop(fmt.Errorf("an earlier cell ignored its interrupt for %d seconds", stubbornSeconds))
			}
		}
		// A kernel ignores an interrupt that comes before it has begun.
		if nag != nil && e.begun && !interrupted && !e.replied && !e.idle {
			interrupted = true
			k.interrupt()
		}
	}
	return nil
}

// take handles a message. One that is not own answers an earlier request.
func (e *execution) take(message jupyter.Message, own bool) {
	// Threads and timers print in the name of the cell that made them, and their output belongs on the screen all the same.
	if !own && message.Type != "stream" && (e.mark == "" || message.Type == "status" || message.Type == "execute_reply") {
		return
	}
	if e.mark != "" && strings.Contains(message.Text, e.mark) {
		message.Text, e.mark = strings.Replace(message.Text, e.mark, "", 1), ""
	}
	switch message.Type {
	case "status":
		e.idle = e.idle || message.State == "idle"
	case "execute_input":
		if e.begun = true; !e.silent {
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

// giveUpOnEnding is for an ending of which one half will never come.
func (k *kernel) giveUpOnEnding(e *execution) error {
	if !e.idle {
		e.report(output(interpreterapi.TypeStderr, "The kernel dropped messages, so some of this cell's output may be missing.\n"))
	} else if k.dialect.mayBeLeftBusy {
		k.stop(errors.New("the kernel gave up on a cell that may still have been running"))
	}
	return context.Cause(k.life)
}

// runCell runs a user's code, and makes sure that a failure is reported as one.
func (k *kernel) runCell(ctx context.Context, code string, report func(interpreterapi.Event), awaited func() bool) error {
	e := &execution{code: code, report: report, awaited: awaited}
	exchange := k.client.Listen()
	err := k.run(ctx, exchange, e)
	if err == nil && k.dialect.printLast != nil {
		err = k.collectLateOutput(ctx, exchange, e)
	}
	exchange.Close()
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

// collectLateOutput reports what a kernel has still to send of a cell that it calls finished.
func (k *kernel) collectLateOutput(ctx context.Context, exchange *jupyter.Exchange, of *execution) error {
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), silentTimeout)
		defer cancel()
	}
	mark := rand.Text()
	return k.run(ctx, exchange, &execution{code: k.dialect.printLast(mark), silent: true, report: of.report, awaited: of.awaited, mark: mark})
}

// runSilently runs code of Cubby's own, which may be empty.
func (k *kernel) runSilently(code string) error {
	if code == "" {
		return nil
	}
	failure, err := k.failureOf(code)
	if err == nil && failure != nil {
		err = fmt.Errorf("%s: %s", failure.Name, failure.Value)
	}
	return err
}

func (k *kernel) failureOf(code string) (*interpreterapi.Error, error) {
	ctx, cancel := context.WithTimeout(context.Background(), silentTimeout)
	defer cancel()
	e := &execution{code: code, silent: true, report: func(interpreterapi.Event) {}, awaited: func() bool { return true }}
	exchange := k.client.Listen()
	defer exchange.Close()
	if err := k.run(ctx, exchange, e); err != nil || !e.replied || e.reply.Status == "ok" {
		return nil, err
	}
	return errorOf(e.reply), nil
}
