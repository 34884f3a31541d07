package model

import (
	"fmt"
	"slices"
	"time"
)

// State is where a sandbox is in its lifecycle. A sandbox can end in any state, and then has no record.
type State string

const (
	// Starting has not been acknowledged to the client yet, and is undone after a crash.
	Starting State = "starting"
	// Running has a machine.
	Running State = "running"
	// Paused has a snapshot, and waits for its owner to resume it.
	Paused State = "paused"
	// Suspended has a snapshot because the server stopped or lacked memory, or because it is asleep.
	// To its owner it is still running.
	Suspended State = "suspended"
)

// transitions holds every legal change of state.
var transitions = map[State][]State{
	"":        {Starting},                   // create or fork
	Starting:  {Running},                    // the machine is up
	Running:   {Running, Paused, Suspended}, // rollback; pause; server stop, drain, swap-out or sleep
	Paused:    {Running},                    // resume or rollback
	Suspended: {Running, Paused},            // resume or rollback; pause, deadline or failed resume
}

// Transition changes the record's state, and the fields that follow from the new state alone. An error is always a bug.
func (s *Sandbox) Transition(to State, now time.Time) error {
	if !slices.Contains(transitions[s.State], to) {
		return fmt.Errorf("sandbox %s cannot go from %q to %q", s.ID, s.State, to)
	}
	s.State, s.Asleep = to, false
	switch to {
	case Starting:
		s.StartedAt = now
	case Running:
		s.Spec.Snapshot, s.LastUsage = Snapshot{}, ResourceUsage{}
	case Paused:
		s.MachineID, s.MachineBinary, s.EndAt = "", "", now
	case Suspended:
		s.MachineID, s.MachineBinary = "", ""
	}
	return nil
}

// IsSaved reports whether a sandbox in this state has a snapshot in place of a machine.
func (s State) IsSaved() bool { return s == Paused || s == Suspended }
