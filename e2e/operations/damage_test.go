package operations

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
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db"
)

const isDamaged = "the snapshot is damaged"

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
		if text := reply.String(); err != nil || reply.Status != http.StatusInternalServerError ||
			!strings.Contains(text, isDamaged) || !strings.Contains(text, name) {
			t.Fatalf("%s gave %s and %v, want damage to %s", path, reply, err, name)
		}
	}

	t.Run("pause", func(t *testing.T) {
		sb := s.Create(t, nil)
		// With this much, gVisor keeps its pages in a file of their own.
		sum := strings.TrimSpace(sb.Run(t, harness.StartSleeper+"; head -c 70M /dev/urandom >large; cksum large"))
		at := "/sandboxes/" + sb.ID
		dir := fixture.SaveTo(t, s, at+"/pause", nil)
		for _, file := range []string{"memory/checkpoint.img", "memory/pages.img", "memory/pages_meta.img", "memory.sums"} {
			undo := fixture.FlipMiddle(t, dir, file)
			refused(t, "/v2"+at+"/connect", nil, sb.ID)
			undo()
		}
		undo := fixture.FlipMiddle(t, dir, "memory/pages.img")
		refused(t, "/v2"+at+"/connect", harness.JSON{"memory": false}, sb.ID)
		harness.WantResponse(t, s, "GET", "/api"+at+"/diff", nil, http.StatusInternalServerError, isDamaged)
		harness.AwaitReply(t, s, "GET", at+"/logs", http.StatusOK, isDamaged)
		harness.AwaitStored(t, s, "machines", 0)
		undo()
		harness.WantSleeper(t, s.Connect(t, sb.ID), true)
		harness.WantOutput(t, sb, "cksum large", sum)
		sb.Kill(t)
	})

	for _, runtime := range []string{"gvisor", "container"} {
		t.Run("files of "+runtime, func(t *testing.T) {
			var sb harness.Sandbox
			s.Call(t, "POST", "/api/sandboxes", harness.JSON{"templateID": "base", "runtime": runtime}, &sb)
			s.Connect(t, sb.ID).Run(t, "head -c 1M /dev/urandom >large")
			fixture.FlipMiddle(t, fixture.SaveTo(t, s, "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": false}), "files.tar")
			refused(t, "/v2/sandboxes/"+sb.ID+"/connect", nil, sb.ID)
			s.Call(t, "DELETE", "/sandboxes/"+sb.ID, nil, nil)
			harness.AwaitStored(t, s, "snapshots", 0)
		})
	}

	t.Run("snapshot", func(t *testing.T) {
		sb := s.Create(t, nil)
		sb.Run(t, harness.StartSleeper+"; head -c 1M /dev/urandom >large")
		for name, file := range map[string]string{"with-memory": "memory/checkpoint.img", "with-files": "files.tar"} {
			fixture.FlipMiddle(t, fixture.SaveTo(t, s, "/sandboxes/"+sb.ID+"/snapshots",
				harness.JSON{"name": name, "memory": name == "with-memory"}), file)
			refused(t, "/v2/sandboxes", harness.JSON{"templateID": name}, name)
			refused(t, "/api/sandboxes/"+sb.ID+"/rollback", harness.JSON{"snapshotID": name}, name)
			harness.AwaitReply(t, s, "GET", "/sandboxes/"+sb.ID+"/logs", http.StatusOK, "unchanged: "+name+" cannot be used")
			harness.WantResponse(t, s, "GET", "/api/sandboxes/"+sb.ID+"/diff?since="+name, nil,
				http.StatusInternalServerError, isDamaged)
		}
		harness.WantSleeper(t, sb, true)
		build := users.RequestBuild(t, s, "built")
		s.Call(t, "POST", "/v2"+build.Path(), rest.BuildPlan{FromTemplate: "with-files"}, nil)
		build.Reaches(t, rest.BuildStatusError, "with-files cannot be used: "+isDamaged)
		s.Call(t, "DELETE", "/templates/with-memory", nil, nil)
		s.Call(t, "DELETE", "/templates/with-files", nil, nil)
		harness.AwaitStored(t, s, "snapshots", 0)
	})

	t.Run("cache", func(t *testing.T) {
		state := fixture.OnlyFile(t, s.DataDir, "snapshots/cache-*/memory/checkpoint.img")
		held, err := os.Open(state)
		harness.Must(t, err)
		defer held.Close()
		fixture.FlipMiddle(t, state)
		harness.WantOutput(t, s.Create(t, nil), "echo hi", "hi")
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
			harness.Must(t, errors.Join(os.Rename(image, image+".aside"), os.WriteFile(image, []byte("other bytes"), 0o444)))
		}
		harness.WantResponse(t, s, "POST", "/v2/sandboxes/"+sb.ID+"/connect", nil, http.StatusInternalServerError,
			sb.ID+" could not be resumed, and its snapshot is kept: the root image is damaged")
		harness.WantResponse(t, s, "POST", "/v2/sandboxes", harness.JSON{"templateID": "base"},
			http.StatusServiceUnavailable, "template base is being built")
		for _, image := range images {
			harness.Must(t, os.Rename(image+".aside", image))
		}
		harness.WantOutput(t, s.Connect(t, sb.ID), "echo hi", "hi")
	})
}

func TestVerifyNamesWhatIsDamaged(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	u := users.NewTenant(t, s)
	u.IsRefused("POST /api/verify", nil, http.StatusForbidden, "operator")

	idle := u.Field("POST /volumes", harness.JSON{"name": "idle", "sizeMB": 16}, "volumeID")
	s.Call(t, "POST", "/volumes", harness.JSON{"name": "busy", "sizeMB": 16}, nil)
	u.OK("task", "run", "--artifact", "result", "-c", "echo result | tee result")
	var tasks []rest.Task
	u.Call("GET /api/tasks", nil, &tasks)
	paused, busy := s.Create(t, nil), s.Create(t, nil)
	snapshot := fixture.SaveTo(t, s, "/sandboxes/"+paused.ID+"/snapshots", harness.JSON{"name": "kept", "memory": false})
	pause := fixture.SaveTo(t, s, "/sandboxes/"+paused.ID+"/pause", nil)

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
	fixture.FlipMiddle(t, pause, "memory/checkpoint.img")
	harness.Must(t, os.RemoveAll(snapshot))
	fixture.FlipMiddle(t, s.DataDir, "snapshots/cache-*/memory/checkpoint.img")
	fixture.FlipMiddle(t, s.DataDir, "blobs/tasks", u.Project, tasks[0].ID, "artifacts/*")
	harness.Must(t, exec.Command("debugfs", "-w", "-R", "clri <2>", filepath.Join(s.DataDir, "volumes", idle, "disk.ext4")).Run())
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
	harness.AwaitReply(t, s, "GET", "/sandboxes/"+id+"/logs", http.StatusOK, "Its memory was dropped")
	harness.AwaitStored(t, s, "snapshots", 1)
	if _, err := os.Stat(filepath.Join(harness.Stored(s, "snapshots")[0], "memory")); err == nil {
		t.Fatal("the memory is still on the disk")
	}
	harness.WantOutput(t, s.Connect(t, id), "cat /tmp/file; pgrep -cx sleep; true", "kept\n0")
}

func openDatabase(t *testing.T, s *harness.Server) *sql.DB {
	db, err := sql.Open("sqlite", filepath.Join(s.DataDir, db.FileName)+"?_pragma=busy_timeout(10000)")
	harness.Must(t, err)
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
	harness.Must(t, errors.Join(err, db.Close()))
	s.Restart(t)

	harness.WantOutput(t, s.Connect(t, whole.ID), "echo hi", "hi")
	if ids := s.List(t); !slices.Contains(ids, whole.ID) || slices.Contains(ids, suspended.ID) {
		t.Errorf("the server lists %v", ids)
	}
	wantVerdict(t, s, "damaged sandbox "+paused.ID, "damaged sandbox "+suspended.ID, "damaged task "+task.ID,
		"damaged snapshot kept:default")
	said := users.Admin(t, s).Exits(1, "the record is damaged", "backup", "saved").Stderr
	for _, name := range []string{"sandbox " + paused.ID, "sandbox " + suspended.ID, "task " + task.ID, "template kept"} {
		if !strings.Contains(said, name) {
			t.Errorf("the backup does not name %s: %s", name, said)
		}
	}
	users.NewTenant(t, s).IsRefused("DELETE /sandboxes/"+paused.ID, nil, http.StatusNotFound, "not found")
	for _, path := range []string{"/sandboxes/" + paused.ID, "/sandboxes/" + suspended.ID, "/api/tasks/" + task.ID} {
		harness.WantResponse(t, s, "GET", path, nil, http.StatusInternalServerError, "the record is damaged")
		s.Call(t, "DELETE", path, nil, nil)
	}
	harness.WantResponse(t, s, "POST", "/v2/sandboxes", harness.JSON{"templateID": "kept"}, http.StatusInternalServerError,
		"the record is damaged")
	s.Call(t, "DELETE", "/templates/kept", nil, nil)
	wantVerdict(t, s)
	harness.AwaitStored(t, s, "snapshots", 0)
}

func TestADamagedArtifactIsNeitherServedNorBackedUpInSilence(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	u := users.Admin(t, s)
	u.OK("task", "run", "--artifact", "result", "-c", "head -c 1M /dev/urandom >result")
	var tasks []rest.Task
	u.Call("GET /api/tasks", nil, &tasks)
	url, file := tasks[0].Artifacts[0].URL, fixture.OnlyFile(t, s.DataDir, "blobs/tasks/*/*/artifacts/*")
	if reply, err := s.Try("GET", url, nil); err != nil || len(reply.Body) != 1<<20 {
		t.Fatalf("the whole artifact gave %d bytes and %v", len(reply.Body), err)
	}
	fixture.FlipAt(t, file, 5)
	if reply, err := s.Try("GET", url, nil); err == nil {
		t.Errorf("a changed artifact gave %d with %d bytes", reply.Status, len(reply.Body))
	}
	harness.Must(t, os.Truncate(file, 0))
	harness.WantResponse(t, s, "GET", url, nil, http.StatusInternalServerError, "is damaged")
	harness.Must(t, os.Remove(file))
	u.Exits(1, "task "+tasks[0].ID+`: artifact "result"`, "backup", "saved")
}
