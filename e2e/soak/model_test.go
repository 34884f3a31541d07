//go:build soak

package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// item is a file or a process that a client has put in a sandbox.
type item struct {
	digest string
	// An item that was not acknowledged may be absent or partial, or appear later.
	acknowledged bool
}

// contents holds items by path. It is never changed, so sandboxes and snapshots share it.
type contents map[string]item

func (c contents) with(path string, added item) contents {
	next := contents{path: added}
	maps.Copy(next, c)
	return next
}

func (c contents) filesOnly() contents {
	next := maps.Clone(c)
	maps.DeleteFunc(next, func(path string, _ item) bool { return !strings.HasPrefix(path, onDisk) })
	return next
}

// differences lists how the items differ from the digests that a sandbox shows.
func (c contents) differences(shown map[string]string) (found []string) {
	for path, want := range c {
		if want.acknowledged && shown[path] != want.digest {
			found = append(found, fmt.Sprintf("%s has the digest %q, and had %q", path, shown[path], want.digest))
		}
	}
	for path := range shown {
		if _, expected := c[path]; !expected {
			found = append(found, path+" should not be there")
		}
	}
	return found
}

type status string

const (
	running status = "running"
	paused  status = "paused"
	gone    status = "gone"
)

// state is one status that a sandbox may have, with its items.
type state struct {
	status status
	items  contents
}

// possibleStates lists every state that a sandbox may be in. A call that gets no response
// adds states, and each inspection of the sandbox removes some.
type possibleStates []state

type outcome string

const (
	acknowledged outcome = "acknowledged"
	refused      outcome = "refused"
	unanswered   outcome = "unanswered"
)

// after returns the states after an atomic call. A refused call changes nothing.
func (b possibleStates) after(result outcome, change func(state) possibleStates) (next possibleStates) {
	if result != acknowledged {
		next = slices.Clone(b)
	}
	if result != refused {
		for _, each := range b {
			next = append(next, change(each)...)
		}
	}
	return next.distinct()
}

func (b possibleStates) distinct() (next possibleStates) {
	for _, each := range b {
		if !slices.ContainsFunc(next, func(kept state) bool {
			return kept.status == each.status && maps.Equal(kept.items, each.items)
		}) {
			next = append(next, each)
		}
	}
	return next
}

func (b possibleStates) where(fits func(state) bool) possibleStates {
	return slices.DeleteFunc(slices.Clone(b), func(each state) bool { return !fits(each) })
}

// becomes is the change to another status, with or without what only memory holds.
func becomes(next status, memory bool) func(state) possibleStates {
	return func(from state) possibleStates {
		if !memory {
			return possibleStates{{next, from.items.filesOnly()}}
		}
		return possibleStates{{next, from.items}}
	}
}
