package interpreter

import (
	"errors"
	"slices"
	"time"

	"cubby/internal/agent/interpreter/jupyter"
)

const (
	// probeInterval is the silence, after only one of execute_reply and the idle status, that starts or repeats a
	// probe.
	probeInterval = 5 * time.Second
	// maxPartialResponses is how many probes in a row may get a response on one channel only.
	maxPartialResponses = 6
)

// channelProbe finds out whether a cell's missing execute_reply or idle status is late or lost. A Jupyter kernel
// skips its reply if it is interrupted at the wrong moment, and drops IOPub messages under load. But each channel is
// ordered, so a message that has not arrived before the response to a later ping never will.
type channelProbe struct {
	ping func() (id string, err error)

	pingIDs []string
	// replied and published are true once the shell and IOPub channels have responded to any ping. alive is true if
	// either channel responded to the last ping.
	replied, published, alive bool
	partialResponses          int
}

// handle records a message, and reports whether both channels have now responded.
func (p *channelProbe) handle(message jupyter.Message) bool {
	if !slices.Contains(p.pingIDs, message.Parent) {
		p.partialResponses = 0
		return false
	}
	p.alive = true
	p.replied = p.replied || message.Type == "kernel_info_reply"
	p.published = p.published || message.Type == "status"
	return p.replied && p.published
}

// send pings after a silence. It fails once a responsive Jupyter kernel has proved to have a dead channel.
func (p *channelProbe) send() error {
	if len(p.pingIDs) > 0 {
		if !p.alive {
			// The Jupyter kernel is busy, or gets no CPU time.
			return nil
		}
		p.partialResponses++
		if p.partialResponses >= maxPartialResponses {
			if p.replied {
				return errors.New("its iopub channel has gone silent")
			}
			return errors.New("its shell channel has gone silent")
		}
	}
	id, err := p.ping()
	p.pingIDs, p.alive = append(p.pingIDs, id), false
	return err
}
