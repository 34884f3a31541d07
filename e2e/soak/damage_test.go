//go:build soak

package soak

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	_ "modernc.org/sqlite"

	"cubby/e2e/harness"
	"cubby/internal/client"
	"cubby/internal/wire/rest"
)

// reportPatience covers the server's rounds of sampling, and a disk that is still full.
const reportPatience = time.Minute

// lookUp reads from the server's records what its API does not tell: where a sandbox is on the host.
func (s *soak) lookUp(id string) (machine, snapshot string, err error) {
	db, err := sql.Open("sqlite", "file:"+filepath.Join(s.server.DataDir, "cubby.db")+"?mode=ro&_pragma=busy_timeout(10000)")
	if err != nil {
		return "", "", err
	}
	defer db.Close()
	err = db.QueryRow(`SELECT coalesce(record ->> 'machineID', ''), snapshot_id FROM sandboxes WHERE id = ?`, id).Scan(&machine, &snapshot)
	return machine, snapshot, err
}

// killHostProcess kills one of the processes that a running sandbox cannot do without.
func (f *faults) killHostProcess() {
	listed, err := f.api.List(f.t.Context(), client.Filter{State: rest.SandboxStateRunning})
	if must(f.t, err); len(listed) == 0 {
		return
	}
	victim := listed[f.dice.IntN(len(listed))]
	machine, _, err := f.lookUp(victim.SandboxID)
	if !errors.Is(err, sql.ErrNoRows) {
		must(f.t, err)
	}
	var pids []int
	// It may have been paused or killed meanwhile.
	if text, _ := os.ReadFile(filepath.Join(f.server.DataDir, "machines", machine, "pids.json")); json.Unmarshal(text, &pids) != nil {
		return
	}
	process, err := os.FindProcess(pids[f.dice.IntN(len(pids))])
	must(f.t, err)
	defer func() { _ = process.Release() }()
	if _, ours := harness.FootprintOf(f.server.DataDir).Processes[process.Pid]; !ours {
		return
	}
	f.doomed.Store(victim.SandboxID, true)
	if task := victim.Metadata["cubby.task"]; task != "" {
		f.doomed.Store(task, true)
	}
	if process.Signal(syscall.SIGKILL) == nil {
		f.record("host process killed")
	}
}

// truncateCache damages the saved memory of a template, which no client should notice.
func (f *faults) truncateCache() {
	caches, _ := filepath.Glob(filepath.Join(f.server.DataDir, "snapshots", "cache-*", "memory", "checkpoint.img"))
	if len(caches) > 0 && os.Truncate(caches[f.dice.IntN(len(caches))], 100) == nil {
		f.record("template's memory truncated")
	}
}

// truncateSnapshot damages a paused sandbox. That must be reported, and must not keep it from being deleted.
func (a *actor) truncateSnapshot(b *box) {
	// A machine that lingers would make up for the damage.
	time.Sleep(2 * linger)
	_, id, err := a.lookUp(b.ID)
	if err != nil {
		a.note("cannot find the snapshot: %v", err)
		return
	}
	var files []string
	_ = filepath.WalkDir(filepath.Join(a.server.DataDir, "snapshots", id), func(path string, entry fs.DirEntry, err error) error {
		if info, _ := os.Stat(path); err == nil && info != nil && info.Mode().IsRegular() && info.Size() > 0 {
			files = append(files, path)
		}
		return nil
	})
	// Beside memory, the tar is only what a resume without it has left.
	if _, err := os.Stat(filepath.Join(a.server.DataDir, "snapshots", id, "memory")); err == nil {
		files = slices.DeleteFunc(files, func(path string) bool { return strings.HasPrefix(filepath.Base(path), "files.") })
	}
	if id == "" || len(files) == 0 {
		a.fail("the paused sandbox %s has no snapshot", b.ID)
	}
	file := files[a.dice.IntN(len(files))]
	info, err := os.Stat(file)
	if err == nil {
		// Whole blocks, as a file system loses them. A tar may then look complete.
		err = os.Truncate(file, a.dice.Int64N(info.Size())&^511)
	}
	if err != nil {
		a.fail("cannot truncate a snapshot: %v", err)
	}
	a.count("fault: snapshot truncated")
	a.insist("resume a damaged snapshot", func(ctx context.Context) error {
		_, err := a.api.Connect(ctx, b.ID, rest.ConnectRequest{})
		if err == nil {
			a.fail("sandbox %s was resumed, though its %s was truncated", b.ID, filepath.Base(file))
		} else if strings.Contains(err.Error(), "the snapshot is damaged") {
			return nil
		}
		return err
	})
	a.takeStock(refused, nil)
	a.kill(b)
}

// hasLostWrites reports whether a full disk has cost a container some of its writes, and
// its log says so. That is allowed where disks are not reserved, and it dooms the sandbox.
func (a *actor) hasLostWrites(id string, patience time.Duration) bool {
	if i := slices.IndexFunc(a.boxes, func(b *box) bool { return b.ID == id }); reservesDisks() || a.runtime != "container" || i < 0 || !a.boxes[i].fullDisk() {
		return false
	}
	for began := time.Now(); !strings.Contains(a.logOf(id), "Some writes were lost"); time.Sleep(time.Second) {
		if time.Since(began) >= patience {
			return false
		}
	}
	if _, known := a.doomed.Swap(id, true); !known {
		a.count("containers that lost writes to a full disk, and reported it")
	}
	return true
}
