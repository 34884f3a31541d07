package bench

import (
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// A benchmark is written like a test: the first step that fails ends it, and its rig cleans up.

// abort is the panic that check raises and catch recovers.
type abort struct{ err error }

// check ends the benchmark if any step failed.
func check(results ...error) {
	if err := errors.Join(results...); err != nil {
		panic(abort{err})
	}
}

// must is check for a step that returns a value.
func must[T any](value T, err error) T {
	check(err)
	return value
}

// expect ends the benchmark with a message, unless ok.
func expect(ok bool, format string, args ...any) {
	if !ok {
		check(fmt.Errorf(format, args...))
	}
}

// catch returns the error that ended work. Every goroutine that calls check must run under it.
func catch(work func()) (err error) {
	defer func() {
		if failure := recover(); failure != nil {
			aborted, ok := failure.(abort)
			if !ok {
				panic(failure)
			}
			err = aborted.err
		}
	}()
	work()
	return nil
}

// parallel calls work with each number below count, in at most limit goroutines at a time.
func parallel(count, limit int, work func(i int)) {
	var working errgroup.Group
	working.SetLimit(limit)
	for i := range count {
		working.Go(func() error { return catch(func() { work(i) }) })
	}
	check(working.Wait())
}
