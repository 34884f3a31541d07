// Package session holds the rules that the sessions of tasks and of execute share. A session is a name, chosen by a
// caller, for a sandbox that several requests use. Tasks and execute each store their own, so their names never clash.
package session

import (
	"context"
	"regexp"
	"sync"

	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/apierr"
	"cubby/internal/util/keylock"
)

const maxNameBytes = 128

// validName is compiled on first use, since most runs of this binary have no session.
var validName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:@-]*$`) })

// Key identifies a session. Owner is the caller's id.
type Key struct{ Project, Owner, Name string }

func KeyOf(caller project.Caller, name string) Key {
	return Key{Project: caller.Project, Owner: caller.ID(), Name: name}
}

// CheckName rejects a name that no session can have.
func CheckName(name string) error {
	if len(name) > maxNameBytes || !validName().MatchString(name) {
		return apierr.New(apierr.Invalid,
			"%.200q cannot name a session: use up to %d letters, digits and _ . : @ -, starting with a letter or digit",
			name, maxNameBytes)
	}
	return nil
}

// Locks has a mutex for each session. Its zero value is ready to use.
type Locks struct{ byName keylock.Locks }

// Lock waits for a session's mutex.
func (l *Locks) Lock(key Key) (unlock func()) {
	unlock, _ = l.byName.Lock(context.Background(), key.Project+" "+key.Owner+" "+key.Name) // Only the context can fail it.
	return unlock
}

// Kill ends a session's sandboxes. A sandbox that has ended already is not an error.
func Kill(ctx context.Context, sandboxes sandbox.Service, key Key, ids ...string) error {
	for _, id := range ids {
		if err := sandboxes.Kill(ctx, key.Project, id); err != nil && !apierr.Is(err, apierr.NotFound) {
			return err
		}
	}
	return nil
}
