// Package settings holds what the host sets for a whole sandbox, and derives
// from it each request's user, paths and environment.
package settings

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"

	"connectrpc.com/connect"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/users"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Values are the sandbox-wide settings.
type Values struct {
	Env map[string]string
	// User is the default user; empty means root.
	User string
	// Workdir is the default directory; empty means the acting user's home.
	Workdir string
}

type Store struct {
	accounts *users.Database
	values   atomic.Pointer[Values]
}

// New returns a store with no variables, whose default user is root.
func New(accounts *users.Database) *Store {
	store := &Store{accounts: accounts}
	store.values.Store(&Values{})
	return store
}

// Replace sets the values for all later requests.
func (s *Store) Replace(values Values) error {
	if err := CheckEnv(values.Env); err != nil {
		return err
	}
	s.values.Store(&values)
	return nil
}

// Env returns the sandbox-wide variables, which the caller must not change.
func (s *Store) Env() map[string]string { return s.values.Load().Env }

// Actor is the user that a request acts as, with the settings in force when the request arrived.
type Actor struct {
	users.User
	// Accounts is the version of the passwd and group files in which the user was found.
	Accounts *users.Accounts
	values   *Values
}

// Actor returns the named user, or the default one for an empty name.
func (s *Store) Actor(name string) (Actor, error) {
	accounts, err := s.accounts.Current()
	if err != nil {
		return Actor{}, rpc.Errorf(connect.CodeInternal, "read the sandbox's users: %w", err)
	}
	values := s.values.Load()
	user, err := accounts.Lookup(cmp.Or(name, values.User, "root"))
	if err != nil {
		return Actor{}, connect.NewError(connect.CodeUnauthenticated, err)
	}
	return Actor{User: user, Accounts: accounts, values: values}, nil
}

// ActorOf returns the user that an RPC's Basic authorization names.
func (s *Store) ActorOf(ctx context.Context) (Actor, error) {
	header := rpc.Header(ctx)
	name, _, ok := (&http.Request{Header: header}).BasicAuth()
	if scheme, _, _ := strings.Cut(header.Get("Authorization"), " "); !ok && strings.EqualFold(scheme, "Basic") {
		return Actor{}, rpc.Errorf(connect.CodeUnauthenticated, `the Authorization header must hold "<user>:" in base64`)
	}
	return s.Actor(name)
}

// Resolve makes a path absolute. Relative paths and "~" start at the user's
// home; the empty path is the default directory.
func (a Actor) Resolve(path string) string {
	path = cmp.Or(path, a.values.Workdir)
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = path[1:]
	}
	return filepath.Join("/", a.Home, path)
}

// Environ returns a command's environment. The sandbox's variables override the user's defaults, and extra overrides
// both.
func (a Actor) Environ(extra map[string]string) map[string]string {
	env := map[string]string{"PATH": defaultPath, "HOME": a.Home, "USER": a.Name, "LOGNAME": a.Name}
	maps.Copy(env, a.values.Env)
	maps.Copy(env, extra)
	return env
}

// CheckEnv rejects the variables that a process cannot have.
func CheckEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return rpc.Invalid(`cannot set the variable %q: it needs a name without "=", and may hold no NUL byte`, name)
		}
	}
	return nil
}
