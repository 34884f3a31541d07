package e2e

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db"
)

const isDamaged = "the snapshot is damaged"

// flipAt changes one bit of a file in place, and changes it back when it is repeated.
func flipAt(t *testing.T, path string, offset int64) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	check(t, err)
	one := make([]byte, 1)
	_, readErr := file.ReadAt(one, offset)
	_, writeErr := file.WriteAt([]byte{one[0] ^ 1}, offset)
	check(t, errors.Join(readErr, writeErr, file.Close()))
}

// flipMiddle is flipAt for the middle of the one file that matches a pattern.
func flipMiddle(t *testing.T, pattern ...string) (undo func()) {
	t.Helper()
	path := onlyFile(t, pattern...)
	info, err := os.Stat(path)
	check(t, err)
	flipAt(t, path, info.Size()/2)
	return func() { flipAt(t, path, info.Size()/2) }
}

func onlyFile(t *testing.T, pattern ...string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(pattern...))
	if len(found) != 1 {
		t.Fatalf("%s matches %v", filepath.Join(pattern...), found)
	}
	return found[0]
}

// saveTo posts to a route that saves a sandbox, and gives the folder that this made.
func saveTo(t *testing.T, s *harness.Server, path string, body harness.JSON) string {
	t.Helper()
	before := stored(s, "snapshots")
	s.Call(t, "POST", path, body, nil)
	return slices.DeleteFunc(stored(s, "snapshots"), func(dir string) bool { return slices.Contains(before, dir) })[0]
}

// wantVerdict runs `cubby verify`. It takes each finding as its status, kind and name, and with none it demands success.
func wantVerdict(t *testing.T, s *harness.Server, want ...string) {
	t.Helper()
	result := s.CLI(t, "verify", "--json")
	var verification rest.Verification
	if json.Unmarshal([]byte(result.Stdout), &verification) != nil {
		t.Fatal(result)
	}
	var got []string
	for _, each := range verification.Findings {
		got = append(got, fmt.Sprint(each.Status, " ", each.Kind, " ", each.Name))
	}
	slices.Sort(got)
	slices.Sort(want)
	if failed := result.ExitCode != 0; !slices.Equal(got, want) || failed != strings.Contains(fmt.Sprint(want), "damaged") {
		t.Fatalf("want %q, got %s", want, result)
	}
}

func TestChangedBytesNeverReachAGuest(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	refused := func(t *testing.T, path string, body harness.JSON, name string) {
		t.Helper()
		reply, err := s.Try("POST", path, body)
		if text := reply.String(); err != nil || reply.Status != http.StatusInternalServerError || !strings.Contains(text, isDamaged) || !strings.Contains(text, name) {
			t.Fatalf("%s gave %s and %v, want damage to %s", path, reply, err, name)
		}
	}

	t.Run("pause", func(t *testing.T) {
		sb := s.Create(t, nil)
		// With this much, gVisor keeps its pages in a file of their own.
		sum := strings.TrimSpace(sb.Run(t, startSleeper+"; head -c 70M /dev/urandom >large; cksum large"))
		at := "/sandboxes/" + sb.ID
		dir := saveTo(t, s, at+"/pause", nil)
		for _, file := range []string{"memory/checkpoint.img", "memory/pages.img", "memory/pages_meta.img", "memory.sums"} {
			undo := flipMiddle(t, dir, file)
			refused(t, "/v2"+at+"/connect", nil, sb.ID)
			undo()
		}
		undo := flipMiddle(t, dir, "memory/pages.img")
		refused(t, "/v2"+at+"/connect", harness.JSON{"memory": false}, sb.ID)
		wantRefusal(t, s, "GET", "/api"+at+"/diff", nil, http.StatusInternalServerError, isDamaged)
		awaitReply(t, s, "GET", at+"/logs", http.StatusOK, isDamaged)
		awaitStored(t, s, "machines", 0)
		undo()
		wantSleeper(t, s.Connect(t, sb.ID), true)
		wantOutput(t, sb, "cksum large", sum)
		sb.Kill(t)
	})

	for _, runtime := range []string{"gvisor", "container"} {
		t.Run("files of "+runtime, func(t *testing.T) {
			var sb harness.Sandbox
			s.Call(t, "POST", "/api/sandboxes", harness.JSON{"templateID": "base", "runtime": runtime}, &sb)
			s.Connect(t, sb.ID).Run(t, "head -c 1M /dev/urandom >large")
			flipMiddle(t, saveTo(t, s, "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": false}), "files.tar")
			refused(t, "/v2/sandboxes/"+sb.ID+"/connect", nil, sb.ID)
			s.Call(t, "DELETE", "/sandboxes/"+sb.ID, nil, nil)
			awaitStored(t, s, "snapshots", 0)
		})
	}

	t.Run("snapshot", func(t *testing.T) {
		sb := s.Create(t, nil)
		sb.Run(t, startSleeper+"; head -c 1M /dev/urandom >large")
		for name, file := range map[string]string{"with-memory": "memory/checkpoint.img", "with-files": "files.tar"} {
			flipMiddle(t, saveTo(t, s, "/sandboxes/"+sb.ID+"/snapshots", harness.JSON{"name": name, "memory": name == "with-memory"}), file)
			refused(t, "/v2/sandboxes", harness.JSON{"templateID": name}, name)
			refused(t, "/api/sandboxes/"+sb.ID+"/rollback", harness.JSON{"snapshotID": name}, name)
			awaitReply(t, s, "GET", "/sandboxes/"+sb.ID+"/logs", http.StatusOK, "unchanged: "+name+" cannot be used")
			wantRefusal(t, s, "GET", "/api/sandboxes/"+sb.ID+"/diff?since="+name, nil, http.StatusInternalServerError, isDamaged)
		}
		wantSleeper(t, sb, true)
		build := requestBuild(t, s, "built")
		s.Call(t, "POST", "/v2"+build.path(), rest.BuildPlan{FromTemplate: "with-files"}, nil)
		build.reaches(t, rest.BuildStatusError, "with-files cannot be used: "+isDamaged)
		s.Call(t, "DELETE", "/templates/with-memory", nil, nil)
		s.Call(t, "DELETE", "/templates/with-files", nil, nil)
		awaitStored(t, s, "snapshots", 0)
	})

	t.Run("cache", func(t *testing.T) {
		state := onlyFile(t, s.DataDir, "snapshots/cache-*/memory/checkpoint.img")
		held, err := os.Open(state)
		check(t, err)
		defer held.Close()
		flipMiddle(t, state)
		wantOutput(t, s.Create(t, nil), "echo hi", "hi")
		damaged, _ := held.Stat()
		if now, err := os.Stat(state); err != nil || os.SameFile(damaged, now) {
			t.Fatalf("the template's memory was not taken again: %v", err)
		}
	})

	t.Run("image", func(t *testing.T) {
		sb := s.Create(t, nil)
		s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", nil, nil)
		// Other tests share the images' files, so each is replaced and not changed.
		images, _ := filepath.Glob(filepath.Join(s.DataDir, "images", "*.erofs"))
		for _, image := range images {
			check(t, errors.Join(os.Rename(image, image+".aside"), os.WriteFile(image, []byte("other bytes"), 0o444)))
		}
		wantRefusal(t, s, "POST", "/v2/sandboxes/"+sb.ID+"/connect", nil, http.StatusInternalServerError, sb.ID+" could not be resumed, and its snapshot is kept: the root image is damaged")
		wantRefusal(t, s, "POST", "/v2/sandboxes", harness.JSON{"templateID": "base"}, http.StatusServiceUnavailable, "template base is being built")
		for _, image := range images {
			check(t, os.Rename(image+".aside", image))
		}
		wantOutput(t, s.Connect(t, sb.ID), "echo hi", "hi")
	})
}

func TestVerifyNamesWhatIsDamaged(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	u := newTenant(t, s)
	u.isRefused("POST /api/verify", nil, http.StatusForbidden, "operator")

	idle := u.field("POST /volumes", harness.JSON{"name": "idle", "sizeMB": 16}, "volumeID")
	s.Call(t, "POST", "/volumes", harness.JSON{"name": "busy", "sizeMB": 16}, nil)
	u.ok("task", "run", "--artifact", "result", "-c", "echo result | tee result")
	var tasks []rest.Task
	u.call("GET /api/tasks", nil, &tasks)
	paused, busy := s.Create(t, nil), s.Create(t, nil)
	snapshot := saveTo(t, s, "/sandboxes/"+paused.ID+"/snapshots", harness.JSON{"name": "kept", "memory": false})
	pause := saveTo(t, s, "/sandboxes/"+paused.ID+"/pause", nil)

	// Snapshots that come and go beside it are no damage.
	var churning sync.WaitGroup
	verified := make(chan struct{})
	stop := sync.OnceFunc(func() { close(verified); churning.Wait() })
	defer stop()
	churning.Go(func() {
		for {
			for _, step := range []string{"/sandboxes/" + busy.ID + "/pause", "/v2/sandboxes/" + busy.ID + "/connect"} {
				if reply, err := s.Try("POST", step, nil); err != nil || reply.Status >= 300 {
					t.Errorf("%s gave %s and %v", step, reply, err)
					return
				}
			}
			select {
			case <-verified:
				return
			default:
			}
		}
	})
	wantVerdict(t, s)
	stop()

	s.Create(t, harness.JSON{"volumeMounts": []harness.JSON{{"name": "busy", "path": "/data"}}})
	flipMiddle(t, pause, "memory/checkpoint.img")
	check(t, os.RemoveAll(snapshot))
	flipMiddle(t, s.DataDir, "snapshots/cache-*/memory/checkpoint.img")
	flipMiddle(t, s.DataDir, "blobs/tasks", u.project, tasks[0].ID, "artifacts/*")
	check(t, exec.Command("debugfs", "-w", "-R", "clri <2>", filepath.Join(s.DataDir, "volumes", idle, "disk.ext4")).Run())
	wantVerdict(t, s, "damaged sandbox "+paused.ID, "damaged snapshot kept:default", "damaged cache memory of base",
		"damaged task "+tasks[0].ID, "damaged volume idle", "unchecked volume busy")
}

func TestDroppedMemoryLeavesTheDisk(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	var task rest.Task
	s.Call(t, "POST", "/api/tasks", harness.JSON{"session": "work", "command": "echo kept >/tmp/file; sleep 999"}, &task)
	var id string
	harness.Eventually(t, func() error {
		if running := s.List(t); len(running) == 1 {
			if id = running[0]; s.Connect(t, id).Exec(t, "", "test -s /tmp/file").ExitCode == 0 {
				return nil
			}
		}
		return errors.New("the task has not begun")
	})
	s.Call(t, "POST", "/sandboxes/"+id+"/pause", nil, nil)
	_, _ = s.Try("POST", "/api/tasks/"+task.ID+"/cancel", nil) // The pause may have ended it already.
	awaitReply(t, s, "GET", "/sandboxes/"+id+"/logs", http.StatusOK, "Its memory was dropped")
	awaitStored(t, s, "snapshots", 1)
	if _, err := os.Stat(filepath.Join(stored(s, "snapshots")[0], "memory")); err == nil {
		t.Fatal("the memory is still on the disk")
	}
	wantOutput(t, s.Connect(t, id), "cat /tmp/file; pgrep -cx sleep; true", "kept\n0")
}

func openDatabase(t *testing.T, s *harness.Server) *sql.DB {
	db, err := sql.Open("sqlite", filepath.Join(s.DataDir, db.FileName)+"?_pragma=busy_timeout(10000)")
	check(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func TestDamagedRecordsAreNamedAndCanBeDeleted(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	whole, paused, suspended := s.Create(t, nil), s.Create(t, nil), s.Create(t, nil)
	s.Call(t, "POST", "/sandboxes/"+paused.ID+"/snapshots", harness.JSON{"name": "kept", "memory": false}, nil)
	s.Call(t, "POST", "/sandboxes/"+paused.ID+"/pause", nil, nil)
	var task rest.Task
	s.Call(t, "POST", "/api/tasks", harness.JSON{"command": "sleep 999"}, &task)
	s.Stop(t)
	db := openDatabase(t, s)
	_, err := db.Exec(`UPDATE sandboxes SET record = record || 'A' WHERE id IN ('` + paused.ID + `', '` + suspended.ID + `');
		UPDATE tasks SET record = record || 'A'; UPDATE builds SET blueprint = blueprint || 'A'`)
	check(t, errors.Join(err, db.Close()))
	s.Restart(t)

	wantOutput(t, s.Connect(t, whole.ID), "echo hi", "hi")
	if ids := s.List(t); !slices.Contains(ids, whole.ID) || slices.Contains(ids, suspended.ID) {
		t.Errorf("the server lists %v", ids)
	}
	wantVerdict(t, s, "damaged sandbox "+paused.ID, "damaged sandbox "+suspended.ID, "damaged task "+task.ID, "damaged snapshot kept:default")
	said := theAdmin(t, s).exits(1, "the record is damaged", "backup", "saved").Stderr
	for _, name := range []string{"sandbox " + paused.ID, "sandbox " + suspended.ID, "task " + task.ID, "template kept"} {
		if !strings.Contains(said, name) {
			t.Errorf("the backup does not name %s: %s", name, said)
		}
	}
	newTenant(t, s).isRefused("DELETE /sandboxes/"+paused.ID, nil, http.StatusNotFound, "not found")
	for _, path := range []string{"/sandboxes/" + paused.ID, "/sandboxes/" + suspended.ID, "/api/tasks/" + task.ID} {
		wantRefusal(t, s, "GET", path, nil, http.StatusInternalServerError, "the record is damaged")
		s.Call(t, "DELETE", path, nil, nil)
	}
	wantRefusal(t, s, "POST", "/v2/sandboxes", harness.JSON{"templateID": "kept"}, http.StatusInternalServerError, "the record is damaged")
	s.Call(t, "DELETE", "/templates/kept", nil, nil)
	wantVerdict(t, s)
	awaitStored(t, s, "snapshots", 0)
}

func TestADamagedArtifactIsNeitherServedNorBackedUpInSilence(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	u := theAdmin(t, s)
	u.ok("task", "run", "--artifact", "result", "-c", "head -c 1M /dev/urandom >result")
	var tasks []rest.Task
	u.call("GET /api/tasks", nil, &tasks)
	url, file := tasks[0].Artifacts[0].URL, onlyFile(t, s.DataDir, "blobs/tasks/*/*/artifacts/*")
	if reply, err := s.Try("GET", url, nil); err != nil || len(reply.Body) != 1<<20 {
		t.Fatalf("the whole artifact gave %d bytes and %v", len(reply.Body), err)
	}
	flipAt(t, file, 5)
	if reply, err := s.Try("GET", url, nil); err == nil {
		t.Errorf("a changed artifact gave %d with %d bytes", reply.Status, len(reply.Body))
	}
	check(t, os.Truncate(file, 0))
	wantRefusal(t, s, "GET", url, nil, http.StatusInternalServerError, "is damaged")
	check(t, os.Remove(file))
	u.exits(1, "task "+tasks[0].ID+`: artifact "result"`, "backup", "saved")
}
