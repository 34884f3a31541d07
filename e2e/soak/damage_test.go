//go:build soak

package soak

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	_ "modernc.org/sqlite"

	"cubby/e2e/harness"
	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db"
)

// machineOf reads a sandbox's machine id from the database, since the API omits it.
// It returns "" for a sandbox that has no machine.
func (f *faults) machineOf(id string) string {
	records, err := db.Open(f.t.Context(), filepath.Join(f.server.DataDir, db.FileName))
	harness.Must(f.t, err)
	defer records.Close()
	record, err := records.Sandbox(f.t.Context(), id)
	if !errors.Is(err, db.ErrNotFound) {
		harness.Must(f.t, err)
	}
	return record.MachineID
}

// snapshotOf only reads, since the disk may be full.
func (s *soak) snapshotOf(id string) (snapshot string, err error) {
	db, err := sql.Open("sqlite", "file:"+filepath.Join(s.server.DataDir, db.FileName)+"?mode=ro&_pragma=busy_timeout(10000)")
	if err != nil {
		return "", err
	}
	defer db.Close()
	err = db.QueryRow(`SELECT snapshot_id FROM sandboxes WHERE id = ?`, id).Scan(&snapshot)
	return snapshot, err
}

// killHostProcess kills one of the processes that a running sandbox cannot do without.
func (f *faults) killHostProcess() {
	listed, err := f.api.List(f.t.Context(), client.Filter{State: rest.SandboxStateRunning})
	harness.Must(f.t, err)
	if len(listed) == 0 {
		return
	}
	victim := listed[f.random.IntN(len(listed))]
	machine := f.machineOf(victim.SandboxID)
	var pids []int
	// It may have been paused or killed meanwhile.
	if text, _ := os.ReadFile(filepath.Join(f.server.DataDir, "machines", machine, "pids.json")); json.Unmarshal(text,
		&pids) != nil {
		return
	}
	process, err := os.FindProcess(pids[f.random.IntN(len(pids))])
	harness.Must(f.t, err)
	defer func() { _ = process.Release() }()
	if _, ours := harness.FootprintOf(f.server.DataDir).Processes[process.Pid]; !ours {
		return
	}
	f.killed.Store(victim.SandboxID, true)
	if task := victim.Metadata["cubby.task"]; task != "" {
		f.killed.Store(task, true)
	}
	if process.Signal(syscall.SIGKILL) == nil {
		f.record("host process killed")
	}
}

// truncateCache damages the saved memory of a template, which no client should notice.
func (f *faults) truncateCache() {
	if cache := f.pickCache(); cache != "" && os.Truncate(cache, 100) == nil {
		f.record("template's memory truncated")
	}
}

// changeCache does the same with one byte. The server is down, or a restore could be between its check and its reading.
func (f *faults) changeCache() {
	defer f.outage.begin()()
	f.server.Kill9(f.t)
	if cache := f.pickCache(); cache != "" {
		_, err := changeByte(cache, f.random)
		harness.Must(f.t, err)
		f.record("byte of a template's memory changed")
	}
	f.startAgain()
}

func (f *faults) pickCache() string {
	caches, _ := filepath.Glob(filepath.Join(f.server.DataDir, "snapshots", "cache-*", "memory", "checkpoint.img"))
	caches = slices.DeleteFunc(caches, func(path string) bool { return strings.Contains(path, ".draft/") })
	if len(caches) == 0 {
		return ""
	}
	return caches[f.random.IntN(len(caches))]
}

// changeByte flips one bit of a file. So does undo.
func changeByte(path string, random *rand.Rand) (undo func() error, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	at, bit := random.Int64N(info.Size()), byte(1)<<random.IntN(8)
	flip := func() error {
		file, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		content := make([]byte, 1)
		if _, err = file.ReadAt(content, at); err == nil {
			_, err = file.WriteAt([]byte{content[0] ^ bit}, at)
		}
		return err
	}
	return flip, flip()
}

// damageSnapshot damages a paused sandbox, which must be reported. A truncated snapshot can
// still be deleted, and a snapshot whose changed byte is put back has lost nothing.
func (a *actor) damageSnapshot(b *modelSandbox) {
	// A standby machine would hide the damage.
	time.Sleep(2 * standbyTime)
	id, err := a.snapshotOf(b.ID)
	if err != nil {
		a.note("cannot find the snapshot: %v", err)
		return
	}
	file := a.pickFileOf(b, id)
	if a.random.IntN(3) > 0 {
		undo, err := changeByte(file, a.random)
		if err == nil {
			a.count("fault: byte of a snapshot changed")
			a.requireDamage(b, file)
			err = undo()
		}
		if err != nil {
			a.fail("cannot change a snapshot: %v", err)
		}
		a.resume(b)
		return
	}
	info, err := os.Stat(file)
	if err == nil {
		// Whole blocks, as a file system loses them. A tar may then look complete.
		err = os.Truncate(file, a.random.Int64N(info.Size())&^511)
	}
	if err != nil {
		a.fail("cannot truncate a snapshot: %v", err)
	}
	a.count("fault: snapshot truncated")
	a.requireDamage(b, file)
	a.kill(b)
}

// pickFileOf returns a file that a resume reads. Beside memory, the tar is only for a resume without it.
func (a *actor) pickFileOf(b *modelSandbox, snapshot string) string {
	var files []string
	for _, patterns := range [][]string{{"memory/*", "memory.sums"}, {"files.tar", "files.sums.*"}} {
		for _, pattern := range patterns {
			found, _ := filepath.Glob(filepath.Join(a.server.DataDir, "snapshots", snapshot, pattern))
			files = append(files, found...)
		}
		files = slices.DeleteFunc(files, func(path string) bool {
			info, err := os.Stat(path)
			return err != nil || info.Size() == 0
		})
		if len(files) > 0 {
			return files[a.random.IntN(len(files))]
		}
	}
	a.fail("the paused sandbox %s has no snapshot", b.ID)
	return ""
}

func (a *actor) requireDamage(b *modelSandbox, file string) {
	a.retry("resume a damaged snapshot", func(ctx context.Context) error {
		_, err := a.api.Connect(ctx, b.ID, rest.ConnectRequest{})
		if err == nil {
			a.fail("sandbox %s was resumed, though its %s was damaged", b.ID, filepath.Base(file))
		} else if strings.Contains(err.Error(), "the snapshot is damaged") && strings.Contains(err.Error(), b.ID) {
			return nil
		}
		return err
	})
	a.reconcile(refused, nil)
}
