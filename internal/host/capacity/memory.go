package capacity

import (
	"context"
	"errors"
	goruntime "runtime"

	"cubby/internal/util/apierr"
)

// Watermarks are the levels of free memory at which the server acts.
type Watermarks struct {
	// Low is kept free. Below it, sandboxes are saved to disk.
	Low int64
	// Critical is where they are halted meanwhile, and where a command may be killed.
	Critical int64
}

// WatermarksOf returns levels that allow for what all processors can allocate before the server notices.
func WatermarksOf(totalMemory int64) Watermarks {
	low := min(384<<20+int64(goruntime.NumCPU())*(32<<20), totalMemory/4)
	return Watermarks{Low: low, Critical: low / 2}
}

// ForSaves returns how much of the free memory saves may use. They free
// memory, so they may go far below the watermarks.
func (w Watermarks) ForSaves(free int64) int64 { return free - w.Critical/4 }

// memoryShortage is an error that freeing that many bytes would fix.
type memoryShortage struct {
	error
	bytes int64
}

func (s memoryShortage) Unwrap() error { return s.error }

// MemoryLacked returns how much more free memory a rejected start or save needs, or 0 for any other error.
func MemoryLacked(err error) int64 {
	shortage, _ := errors.AsType[memoryShortage](err)
	return shortage.bytes
}

// Borrow lends a save the memory that it temporarily needs. If only other saves are in the way, it waits for them.
func (l *Ledger) Borrow(ctx context.Context, bytes int64) (release func(), err error) {
	if bytes == 0 {
		return func() {}, nil
	}
	err = l.await(ctx, func(total, free Amount) (bool, error) {
		left := WatermarksOf(total.Memory).ForSaves(free.Memory)
		switch {
		case bytes <= left-l.saving.Memory:
			release = l.chargeLocked(&l.saving, Amount{Memory: bytes})
			return true, nil
		case l.saving.Memory > 0:
			return false, nil
		}
		cause := apierr.New(apierr.Unavailable,
			"no room to save the sandbox, which keeps running: a save takes %d MB of memory while it lasts, "+
				"and the host has %d MB to give; pause or kill another sandbox, and try again",
			bytes>>20, max(left, 0)>>20).WithCode(Code)
		return false, memoryShortage{cause, bytes - left}
	})
	return release, err
}
