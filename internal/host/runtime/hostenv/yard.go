// Package hostenv is what a machine has on the host, whatever its runtime: a
// folder, a cgroup, a link, and processes that outlive the server.
package hostenv

import (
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

// StateDir holds a server's berths. Their cgroups are siblings, so that they share the CPU by weight.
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
	// The children of a program that starts a machine become ours when it ends, so that we can reap them.
	if err := errors.Join(unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), os.MkdirAll(dir, 0o700)); err != nil {
		return nil, err
	}
	y := &StateDir{dir: dir}
	if y.parent, err = own.MakeParent(fmt.Sprintf("cubby-%.6x", sha256.Sum256([]byte(dir)))); err != nil {
		return nil, err
	}
	if err := shareMounts(dir); err != nil {
		return nil, errors.Join(err, y.Close())
	}
	return y, nil
}

// Claim makes the folder and the cgroup of a new machine. A failure leaves nothing behind.
func (y *StateDir) Claim(spec runtime.Options, limits cgroup.Limits) (*Env, error) {
	b := y.newBerth(spec.ID)
	b.Record = Record{Binary: spec.Binary, Size: spec.Size, Cgroup: y.parent.Child(spec.ID), Reserved: spec.ReserveDisk}
	if err := os.Mkdir(b.Dir, 0o700); err != nil {
		return nil, err
	}
	err := b.WriteJSON(recordFile, b.Record)
	if err == nil {
		err = b.Cgroup.Make(limits)
	}
	if err == nil && spec.Background {
		err = b.Cgroup.SetBackground(true)
	}
	if err == nil {
		b.Console, err = NewConsole(ConsoleBytes)
	}
	if err != nil {
		return nil, errors.Join(err, b.Destroy())
	}
	return b, nil
}

// Reclaim finds the berth of an earlier server's machine. The caller watches or abandons it.
func (y *StateDir) Reclaim(id string) (*Env, error) {
	b := y.newBerth(id)
	err := b.ReadJSON(recordFile, &b.Record)
	if err == nil {
		b.link, err = link.Open(filepath.Join(b.Dir, pinFile))
	}
	if err != nil {
		b.Abandon()
		return nil, err
	}
	return b, nil
}

// List names every machine that has left a trace on the host, alive or not.
func (y *StateDir) List() ([]string, error) {
	entries, err := os.ReadDir(y.dir)
	ids := make([]string, len(entries))
	for i, entry := range entries {
		ids[i] = entry.Name()
	}
	return ids, err
}

// Remove destroys whatever is left of a machine that nobody holds.
func (y *StateDir) Remove(id string) error {
	dir := filepath.Join(y.dir, id)
	// A record that cannot be read was being written, so nothing else exists yet.
	if known := new(Record); readJSON(filepath.Join(dir, recordFile), known) == nil {
		if err := known.Cgroup.Destroy(); err != nil {
			return err
		}
		if parent := known.Cgroup.Parent(); parent.Dirs["memory"] != y.parent.Dirs["memory"] {
			_ = parent.Remove() // An earlier server's goes with its last machine.
		}
	}
	if err := errors.Join(link.Unpin(filepath.Join(dir, pinFile)), clearShared(dir)); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// Close removes what machines share, unless some are still there.
func (y *StateDir) Close() error {
	if left, err := y.List(); err != nil || len(left) > 0 {
		return err
	}
	_ = unix.Unmount(y.dir, unix.MNT_DETACH) // Open may have failed before it mounted.
	return y.parent.Remove()
}

func readJSON(path string, value any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(content, value)
}
