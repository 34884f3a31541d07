package interpreter

import (
	"errors"
	"slices"
	"time"

	"cubby/internal/agent/interpreter/jupyter"
)

const (
	// stragglerWait is the silence, after half of a cell's ending, that starts a roll call or repeats it.
	stragglerWait = 5 * time.Second
	// maxHalfAnswers is how often in a row a kernel may answer on one channel only.
	maxHalfAnswers = 6
)

// rollCall finds out whether the other half of a cell's ending is late, or will never come. A kernel skips
// its reply if it is interrupted at the wrong moment, and drops broadcasts under pressure. But each channel
// keeps its order, so what has not come before the answer to a later request is not on its way.
type rollCall struct {
	ping func() (id string, err error)

	asked []string
	// replied and broadcast are the channels that have answered any request, and alive says that one answered the last.
	replied, broadcast, alive bool
	halfAnswers               int
}

// take reports whether both channels have now answered.
func (r *rollCall) take(message jupyter.Message) bool {
	if !slices.Contains(r.asked, message.Parent) {
		r.halfAnswers = 0
		return false
	}
	r.alive = true
	r.replied = r.replied || message.Type == "kernel_info_reply"
	r.broadcast = r.broadcast || message.Type == "status"
	return r.replied && r.broadcast
}

// call follows a silence. It fails once a kernel that answers has proved to lack a channel.
func (r *rollCall) call() error {
	if len(r.asked) > 0 {
		if !r.alive {
			// The kernel is busy, or has no CPU.
			return nil
		}
		if r.halfAnswers++; r.halfAnswers >= maxHalfAnswers {
			if r.replied {
				return errors.New("its iopub channel has gone silent")
			}
			return errors.New("its shell channel has gone silent")
		}
	}
	id, err := r.ping()
	r.asked, r.alive = append(r.asked, id), false
	return err
}
