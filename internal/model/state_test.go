package model

import (
	"fmt"
	"reflect"
	"testing"
	"time"
)

func TestOnlyTheListedTransitionsAreLegal(t *testing.T) {
	legal := map[[2]State]bool{
		{"", Starting}: true, {Starting, Running}: true,
		{Running, Running}: true, {Running, Paused}: true, {Running, Suspended}: true,
		{Paused, Running}: true, {Suspended, Running}: true, {Suspended, Paused}: true,
	}
	states := []State{"", Starting, Running, Paused, Suspended, "unknown"}
	for _, from := range states {
		for _, to := range states {
			before := Sandbox{ID: "box", State: from, MachineID: "machine"}
			record := before
			err := record.Transition(to, time.Now())
			refusal := fmt.Sprintf("sandbox box cannot go from %q to %q", from, to)
			switch {
			case legal[[2]State{from, to}]:
				if err != nil || record.State != to {
					t.Errorf("%q to %q gave %q and %v", from, to, record.State, err)
				}
			case fmt.Sprint(err) != refusal || !reflect.DeepEqual(record, before):
				t.Errorf("%q to %q gave %+v and %v", from, to, record, err)
			}
		}
	}
}

func TestATransitionSetsWhatFollowsFromTheNewState(t *testing.T) {
	now := time.Now()
	for _, c := range []struct {
		from, to State
		change   func(*Sandbox)
	}{
		{"", Starting, func(s *Sandbox) { s.StartedAt = now }},
		{Paused, Running, func(s *Sandbox) { s.Spec.Snapshot = Snapshot{} }},
		{Running, Paused, func(s *Sandbox) { s.MachineID, s.MachineBinary, s.EndAt = "", "", now }},
		// A suspended sandbox keeps its deadline.
		{Running, Suspended, func(s *Sandbox) { s.MachineID, s.MachineBinary = "", "" }},
	} {
		got := Sandbox{State: c.from, MachineID: "machine", MachineBinary: "binary", EndAt: now.Add(time.Hour)}
		got.Spec.Snapshot.ID = "snapshot"
		want := got
		want.State = c.to
		c.change(&want)
		if err := got.Transition(c.to, now); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q to %q gave %+v and %v, want %+v", c.from, c.to, got, err, want)
		}
	}
}
