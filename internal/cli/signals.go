package cli

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

// cleanUpGrace keeps a hasty second Ctrl-C from cutting the clean-up short.
const cleanUpGrace = 3 * time.Second

// interrupted is the cause of a context that a signal ended.
type interrupted syscall.Signal

func (i interrupted) Error() string { return "stopped by the signal " + syscall.Signal(i).String() }

// Is makes the cause match context.Canceled, since net/http returns the cause in place of ctx.Err().
func (interrupted) Is(target error) bool { return target == context.Canceled }

// diverted, if set, receives the next signal, which then does not cancel the context.
var diverted atomic.Pointer[chan int]

// watchSignals returns a context that ends on SIGINT, SIGTERM or SIGHUP.
func watchSignals(ctx context.Context) context.Context {
	// With a handler, a closed pipe is an error of the write, and we still clean up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // As under nohup.
		signal.Notify(signals, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for received := range signals {
			number := received.(syscall.Signal)
			if target := diverted.Swap(nil); target != nil {
				*target <- int(number)
				continue
			}
			cancel(interrupted(number))
			time.Sleep(cleanUpGrace)
			signal.Stop(signals)
			return
		}
	}()
	return ctx
}

// divertSignal sends the next signal's number, which is the same on Linux and macOS, to a channel. Only the signal
// after that cancels the context.
func divertSignal() (numbers <-chan int, undo func()) {
	target := make(chan int, 1)
	diverted.Store(&target)
	return target, func() { diverted.Store(nil) }
}
