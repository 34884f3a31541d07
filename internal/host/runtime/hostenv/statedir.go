// Package hostenv manages a machine's host environment, whatever its runtime:
// a folder, a cgroup, a link, and processes that outlive the server.
package hostenv

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/link"
)

const (
	recordFile = "machine.json"
	pinFile    = "gateway.net"
)

// StateDir holds the Env of each of a server's machines. Their cgroups
// are siblings, so that they share the CPU by weight.
type StateDir struct {
	dir    string
	parent cgroup.Group
}

// Open prepares dir, an absolute path that no other server uses, to hold machines.
func Open(dir string) (*StateDir, error) {
	own, err := cgroup.Own()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(becomeSubreaper(), os.MkdirAll(dir, 0o700)); err != nil {
		return nil, err
	}
	s := &StateDir{dir: dir}
	if s.parent, err = own.MakeParent(fmt.Sprintf("cubby-%.6x", sha256.Sum256([]byte(dir)))); err != nil {
		return nil, err
	}
	if err := shareMounts(dir); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Create makes the folder and the cgroup of a new machine. A failure leaves nothing behind.
func (s *StateDir) Create(options runtime.Options, limits cgroup.Limits) (*Env, error) {
	e := s.newEnv(options.ID)
	e.Record = Record{
		Binary: options.Binary, Size: options.Size, Cgroup: s.parent.Child(options.ID), Reserved: options.ReserveDisk,
	}
	if err := os.Mkdir(e.Dir, 0o700); err != nil {
		return nil, err
	}
	err := e.WriteJSON(recordFile, e.Record)
	if err == nil {
		err = e.Cgroup.Make(limits)
	}
	if err == nil && options.Background {
		err = e.Cgroup.SetBackground(true)
		if options.Promoted != nil {
			context.AfterFunc(options.Promoted, func() { _ = e.Promote() }) // It fails only if the machine is gone.
		}
	}
	if err == nil {
		e.Console, err = NewConsole(ConsoleBytes)
	}
	if err != nil {
		return nil, errors.Join(err, e.Destroy())
	}
	return e, nil
}

// Reopen returns the Env of a machine that an earlier server started. The caller calls Watch or Abandon.
func (s *StateDir) Reopen(id string) (*Env, error) {
	e := s.newEnv(id)
	err := e.ReadRecord()
	if err == nil {
		e.link, err = link.Open(e.Path(pinFile))
	}
	if err != nil {
		e.Abandon()
		return nil, err
	}
	return e, nil
}

// List names every machine that has left a trace on the host, alive or not.
func (s *StateDir) List() ([]string, error) {
	entries, err := os.ReadDir(s.dir)
	ids := make([]string, len(entries))
	for i, entry := range entries {
		ids[i] = entry.Name()
	}
	return ids, err
}

// Remove destroys whatever is left of a machine that has no open Env.
func (s *StateDir) Remove(id string) error {
	e := &Env{Dir: filepath.Join(s.dir, id)}
	// A record that cannot be read was being written, so nothing else exists yet.
	if e.ReadRecord() == nil {
		if err := e.Cgroup.Destroy(); err != nil {
			return err
		}
		if parent := e.Cgroup.Parent(); parent.Dirs["memory"] != s.parent.Dirs["memory"] {
			_ = parent.Remove() // An earlier server's parent cgroup goes with its last machine.
		}
	}
	if err := errors.Join(link.Unpin(e.Path(pinFile)), e.clearShared()); err != nil {
		return err
	}
	return os.RemoveAll(e.Dir)
}

// Close removes the shared mount and the parent cgroup, unless machines remain.
func (s *StateDir) Close() error {
	if left, err := s.List(); err != nil || len(left) > 0 {
		return err
	}
	_ = unix.Unmount(s.dir, unix.MNT_DETACH) // Open may have failed before it mounted.
	return s.parent.Remove()
}

// WriteJSON encodes value to a file that only its owner can read.
func WriteJSON(path string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, encoded, 0o600)
}

func ReadJSON(path string, value any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(content, value)
}
