package operations

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
	"cubby/internal/model"
	"cubby/internal/storage/db"
)

// releases has a row for each build whose data this one must open.
var releases = []release{
	{commit: "9f155a9", storesPlainSettings: true},
}

type release struct {
	commit string
	// storesPlainSettings says that its database has variables and header values in the clear.
	storesPlainSettings bool
}

// These values are in no command and no output, so a database has them only as settings.
const (
	storedEnv    = "env-of-an-earlier-release"
	storedHeader = "header-of-an-earlier-release"
	storedSecret = "secret-of-an-earlier-release"
)

func TestUpgradeFromEachRelease(t *testing.T) {
	t.Parallel()
	for _, release := range releases {
		t.Run(release.commit+" after a clean stop", func(t *testing.T) {
			old := storeWithRelease(t, release)
			backup := filepath.Join(t.TempDir(), "backup")
			if got := harness.Run(t, old.server.Command(old.server.Options.Binary, "backup", backup)); got.ExitCode != 0 {
				t.Fatal(got)
			}
			old.server.Stop(t)
			old.upgrade(t, false)
			t.Run("its backup", func(t *testing.T) {
				restored := harness.Restore(t, old.server.Options, backup, "restored")
				wantReadableSettings(t, restored, false)
				users.Admin(t, restored).Exits(0, "not checked: 0", "verify")
				old.useStored(t, restored)
			})
		})
		t.Run(release.commit+" after a crash", func(t *testing.T) {
			old := storeWithRelease(t, release)
			old.server.Kill9(t)
			old.upgrade(t, true)
		})
	}
}

// releaseData is what a release's server was given to keep.
type releaseData struct {
	release
	server *harness.Server
	// The sandboxes, by their ids.
	paused, filesOnly, pausedContainer string
	running, runningContainer          *harness.Sandbox
	key, endedTask, runningTask        string
}

func storeWithRelease(t *testing.T, from release) *releaseData {
	network := testnet.New(t)
	network.Serve("api.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("X-Literal") == storedHeader, r.Header.Get("X-Secret") == storedSecret)
	}))
	server := network.Start(harness.Options{Binary: harness.Release(t, from.commit), Flags: []string{"--pool-size", "0"}})
	old, u, tasks := &releaseData{release: from, server: server}, users.Admin(t, server), users.NewTasks(t, server)

	old.key = u.OK("key", "create", "kept", "--admin")
	u.Call("POST /secrets", harness.JSON{"name": "token", "value": storedSecret, "hosts": []string{"api.test"}}, nil)
	u.Here(`$CUBBY volume create shared --size 16 && echo still | $CUBBY volume files put shared - /note`)
	u.ImportBare()
	u.Dockerfile("FROM bare", "ENV MODE=built", "RUN echo stamp >/stamp")
	u.OK("template", "build", "built")

	create := func(runtime string) *harness.Sandbox {
		headers := harness.JSON{"X-Literal": storedHeader, "X-Secret": "${e2b.secrets.token}"}
		sb := server.Create(t, harness.JSON{
			"runtime": runtime, "envVars": harness.JSON{"KEPT": storedEnv}, "volumeMounts": []harness.JSON{{"name": "shared", "path": "/data"}},
			"network": harness.JSON{"rules": harness.JSON{"api.test": []harness.JSON{{"transform": harness.JSON{"headers": headers}}}}},
		})
		sb.Run(t, harness.StartSleeper)
		return sb
	}
	old.paused, old.filesOnly, old.pausedContainer = create("gvisor").ID, create("gvisor").ID, create("container").ID
	old.running, old.runningContainer = create("gvisor"), create("container")
	u.OK("snapshot", "create", old.paused, "--name", "with-memory")
	u.OK("snapshot", "create", old.paused, "--name", "with-files", "--files-only")
	u.OK("sandbox", "pause", old.paused, old.pausedContainer)
	u.OK("sandbox", "pause", old.filesOnly, "--files-only")

	ended, _ := tasks.Runs(harness.JSON{"session": "work", "command": "echo result | tee out; " + harness.StartSleeper, "artifacts": []string{"out"}}, "succeeded")
	old.endedTask = ended.ID
	old.runningTask = tasks.Submit(harness.JSON{"command": "echo before; " + users.AwaitGo + "; echo ${#KEPT}", "envs": harness.JSON{"KEPT": storedEnv}}).ID
	tasks.Prints(old.runningTask, "before")
	users.Execute(t, server, harness.JSON{"session": "calls", "command": "echo call >notes"})
	return old
}

// upgrade starts this build in place of the release, and uses all that it finds.
func (old *releaseData) upgrade(t *testing.T, crashed bool) {
	server := old.server
	wantReadableSettings(t, server, old.storesPlainSettings)
	server.Options.Binary = harness.Binary(t)
	server.Restart(t)
	wantReadableSettings(t, server, false)
	users.Admin(t, server).Exits(0, "not checked: 1", "verify") // That is the volume, which is in use.
	tasks := users.NewTasks(t, server)

	// These are reached with the tokens that the release gave out.
	tasks.Same(tasks.StateOf(old.running.ID), "running")
	harness.WantSleeper(t, old.running, true)
	harness.WantSleeper(t, old.runningContainer, crashed)
	useOldSandbox(t, server, old.running.ID, true, true)
	useOldSandbox(t, server, old.runningContainer.ID, crashed, false)
	tasks.Proceed(old.runningTask)
	_, output := tasks.Ends(old.runningTask, "succeeded")
	tasks.Same(output, fmt.Sprintf("before\n%d\n", len(storedEnv)))
	tasks.Same(users.Execute(t, server, harness.JSON{"session": "calls", "command": "cat notes"}).Stdout, "call\n")
	old.useStored(t, server)
}

// useStored uses all that was not running, and so is in the release's backup too.
func (old *releaseData) useStored(t *testing.T, server *harness.Server) {
	u, tasks := users.Admin(t, server), users.NewTasks(t, server)
	u.Key, u.Env = old.key, []string{"CUBBY_API_KEY=" + old.key}

	useOldSandbox(t, server, old.paused, true, true)
	useOldSandbox(t, server, old.filesOnly, false, true)
	useOldSandbox(t, server, old.pausedContainer, false, false)
	for name, hasMemory := range map[string]bool{"with-memory": true, "with-files": false} {
		sb := server.Create(t, harness.JSON{"templateID": name})
		harness.WantSleeper(t, sb, hasMemory)
		harness.WantOutput(t, sb, "echo $KEPT", storedEnv)
		sb.Kill(t)
	}
	u.Prints("built stamp", "run", "--template", "built", "-c", "echo $MODE $(cat /stamp)")
	u.Prints("still", "volume", "files", "get", "shared", "/note", "-")
	u.Prints("result", "task", "logs", old.endedTask)
	tasks.Replies(http.StatusOK, "result\n", "GET", "/api/tasks/"+old.endedTask+"/artifacts/out", nil)
	_, output := tasks.Runs(harness.JSON{"session": "work", "command": "cat out; pgrep -cx sleep"}, "succeeded")
	tasks.Same(output, "result\n1\n")
}

// wantReadableSettings looks at every byte of the database and its log.
func wantReadableSettings(t *testing.T, server *harness.Server, want bool) {
	t.Helper()
	for _, value := range []string{storedEnv, storedHeader} {
		found := fixture.FilesHolding(t, server, value)
		if slices.ContainsFunc(found, func(path string) bool { return strings.HasPrefix(filepath.Base(path), "cubby.db") }) != want {
			t.Errorf("%s is in %v; want it in the database: %t", value, found, want)
		}
	}
}

// useOldSandbox requires its files, settings and volume, before and after this build has paused it.
func useOldSandbox(t *testing.T, server *harness.Server, id string, hasSleeper, savesMemory bool) {
	t.Helper()
	use := func(hasSleeper bool) {
		t.Helper()
		sb := server.Connect(t, id)
		harness.WantSleeper(t, sb, hasSleeper)
		harness.WantOutput(t, sb, "echo $KEPT $(cat /data/note) $(curl -fsS https://api.test/)", storedEnv+" still true true")
	}
	use(hasSleeper)
	server.Call(t, "POST", "/sandboxes/"+id+"/pause", nil, nil)
	use(hasSleeper && savesMemory)
	server.Call(t, "POST", "/sandboxes/"+id+"/pause", harness.JSON{"memory": false}, nil)
	use(false)
	server.Call(t, "DELETE", "/sandboxes/"+id, nil, nil)
}

func TestPlainRecordsOnAFullDiskAreEncryptedOnceThereIsRoom(t *testing.T) {
	s, fill, free := fixture.StartOnSmallDisk(t)
	s.Stop(t)
	// Without a key beside it, a store writes as the first release did. These need more room than the server keeps in reserve.
	key := filepath.Join(s.DataDir, db.KeyFileName)
	harness.Must(t, os.Rename(key, key+".aside"))
	records, err := db.Open(t.Context(), filepath.Join(s.DataDir, db.FileName))
	harness.Must(t, err)
	for i := range 32 {
		record := model.Sandbox{ID: fmt.Sprintf("plain%015d", i), Project: "default", State: model.Paused}
		record.Settings.Env = map[string]string{"LARGE": strings.Repeat("x", 1<<20)}
		harness.Must(t, records.InsertSandbox(t.Context(), record))
	}
	harness.Must(t, errors.Join(records.Close(), os.Rename(key+".aside", key)))
	fill()
	s.Restart(t)
	s.Call(t, "DELETE", fmt.Sprintf("/sandboxes/plain%015d", 0), nil, nil)
	free()
	db := openDatabase(t, s)
	harness.Eventually(t, func() error {
		var left int
		err := db.QueryRow(`SELECT count(*) + (SELECT count(*) FROM vacuum_due) FROM sandboxes WHERE record NOT LIKE 'sealed:%'`).Scan(&left)
		if left > 0 {
			return errors.New("plain values are left")
		}
		return err
	})
}
