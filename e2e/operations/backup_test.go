package operations

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
	"cubby/internal/proto/rest"
)

// stalledBackup is a `cubby backup -` whose reader has stopped at the first byte.
func stalledBackup(u *users.CLI, file string) (finish func() harness.Result) {
	u.T.Helper()
	var stderr strings.Builder
	cmd := u.Command("backup", "-")
	cmd.Stderr = &stderr
	pipe, err := cmd.StdoutPipe()
	u.Must(err)
	u.Must(cmd.Start())
	stream := bufio.NewReader(pipe)
	_, err = stream.Peek(1)
	u.Must(err)
	return func() harness.Result {
		saved, err := os.Create(file)
		u.Must(err)
		defer saved.Close()
		_, err = io.Copy(saved, stream)
		u.Must(err)
		_ = cmd.Wait() // The exit code tells.
		return harness.Result{Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
	}
}

func TestABackupRestoresOnAnEmptyDirectory(t *testing.T) {
	t.Parallel()
	options := harness.Options{Flags: []string{"--pool-size", "0"}}
	first := harness.Start(t, options)
	u := users.Admin(t, first)
	u.OK("volume", "create", "shared", "--size", "2G")
	u.Here(`$CUBBY volume create idle --size 16 && echo still | $CUBBY volume files put idle - /note; ` +
		`echo hush | $CUBBY secret create token --host api.test`)
	paused := first.Create(t, harness.JSON{"volumeMounts": []harness.JSON{{"name": "shared", "path": "/data"}}})
	paused.Run(t, "head -c 3M /dev/urandom >/data/big; sha256sum /data/big >sum; "+harness.StartSleeper)
	u.OK("snapshot", "create", paused.ID, "--name", "kept", "--files-only")
	u.OK("sandbox", "pause", paused.ID)
	writer := first.Create(t, harness.JSON{"volumeMounts": []harness.JSON{{"name": "shared", "path": "/data"}}})
	writer.Run(t,
		"(while :; do date >>/data/log; sleep 0.01; done >/dev/null 2>&1 &); until [ -s /data/log ]; do sleep 0.05; done")
	task := u.OK("task", "run", "--detach", "--artifact", "out", "-c", "echo result | tee out")
	u.Prints("result", "task", "logs", "-f", task)
	u.IsRefused("GET /api/backup", nil, http.StatusUnauthorized, "root")

	// The snapshot is resumed away while the backup waits for its reader.
	saved := filepath.Join(u.Dir, "saved")
	finish := stalledBackup(u.CLI, saved)
	u.OK("sandbox", "resume", paused.ID)
	if got := finish(); got.ExitCode != 0 {
		t.Fatal(got)
	}
	writer.Run(t, "echo thawed >/data/after")

	restored := filepath.Join(u.Dir, "restored")
	u.Here(`head -c 2000000 saved >short; echo text >other`)
	u.Exits(1, "cut short", "restore", "short", "--data-dir", restored)
	u.Exits(1, "no file that `cubby backup` wrote", "restore", "other", "--data-dir", restored)
	u.Exits(1, "another Cubby server", "restore", "saved")
	u.Exits(1, "no --project", "backup", "one", "--project", "default")
	u.Exits(1, "not empty", "restore", "saved", "--data-dir", u.Dir)

	second := harness.Restore(t, options, saved, "paused sandboxes: 2, volumes: 2")
	v := users.Admin(t, second)
	var megabytes int
	if _, err := fmt.Sscan(v.Here("du -sm $CUBBY_DATA_DIR/volumes"), &megabytes); err != nil || megabytes > 200 {
		t.Errorf("the volumes take %d MB (%v)", megabytes, err)
	}
	again := second.Connect(t, paused.ID)
	harness.WantSleeper(t, again, true)
	again.Run(t, "sha256sum --check sum && test -s /data/log && test ! -e /data/after")
	if again.AccessToken != paused.AccessToken {
		t.Error("its token has changed")
	}
	v.Prints("still", "volume", "files", "get", "idle", "/note", "-")
	v.Prints("result", "task", "logs", task)
	v.Run(writer.ID, `lines=$(wc -l </data/log); until [ $(wc -l </data/log) -gt $lines ]; do sleep 0.05; done`)
	v.OK("run", "--template", "kept", "--header", "api.test=X-Key: ${e2b.secrets.token}", "--", "test", "-s", "/home/user/sum")
	if reply := v.Try("GET /api/tasks/"+task+"/artifacts/out", nil); string(reply.Body) != "result\n" {
		t.Errorf("the artifact is %s", reply)
	}
}

func TestABackupHasTheSandboxesThatRun(t *testing.T) {
	t.Parallel()
	network := testnet.New(t)
	var hearsWebhooks atomic.Bool
	network.Serve("hooks.test", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !hearsWebhooks.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	options := network.Options(harness.Options{Flags: []string{"--pool-size", "0"}})
	first := harness.Start(t, options)
	u, tasks := users.Admin(t, first), users.NewTasks(t, first)
	sleeping := func(fields harness.JSON) *harness.Sandbox {
		sb := first.Create(t, fields)
		sb.Run(t, harness.StartSleeper)
		return sb
	}
	replaceOpenFile := func(name string) *harness.Sandbox {
		volume, sb := fixture.Appending(t, first, name)
		volume.Write(t, "/log", "replaced\n")
		sb.Run(t, "cat /data/log; "+harness.StartSleeper)
		return sb
	}

	// The backup stalls within the first one's snapshot, and comes to the others after they have changed.
	large := sleeping(nil)
	large.Run(t, "head -c 64M /dev/urandom >large; sha256sum large >sum")
	paused, resumed, killed := sleeping(nil), sleeping(nil), sleeping(nil)
	container, brief := sleeping(harness.JSON{"runtime": "container"}), sleeping(harness.JSON{"pausedRetentionSeconds": 3600})
	memoryless, unsavable := replaceOpenFile("one"), replaceOpenFile("two")
	unsavable.Run(t, "truncate -s 1T huge")
	call := users.Execute(t, first, harness.JSON{"session": "calls", "command": "echo call >notes"})
	ending := tasks.Submit(harness.JSON{
		"session": "busy", "command": "echo first | tee -a runs; " + users.AwaitGo + "; echo done", "artifacts": []string{"runs"},
		"webhook": harness.JSON{"url": "https://hooks.test/", "secret": "whsec_" + strings.Repeat("A", 32)},
	})
	beginning := tasks.Submit(harness.JSON{"session": "busy", "command": "echo second | tee -a runs; sleep 9999"})
	waiting := tasks.Submit(harness.JSON{"session": "busy", "command": "echo third >>runs; cat runs; ! pgrep -x sleep"})
	retried := tasks.Submit(harness.JSON{
		"command": "echo attempt $CUBBY_TASK_ATTEMPT; [ $CUBBY_TASK_ATTEMPT = 2 ] || sleep 9999", "retries": 1,
	})
	tasks.Prints(ending.ID, "first")
	tasks.Prints(retried.ID, "attempt 1")

	file := filepath.Join(u.Dir, "saved")
	finish := stalledBackup(u.CLI, file)
	harness.AwaitStored(t, first, "snapshots", 1)
	harness.WantSleeper(t, large, true)
	u.OK("sandbox", "pause", paused.ID, resumed.ID)
	first.Connect(t, resumed.ID)
	killed.Kill(t)
	first.Create(t, nil)
	tasks.Proceed(ending.ID)
	tasks.Prints(beginning.ID, "second")
	held := len(harness.Stored(first, "snapshots"))
	if got := finish(); got.ExitCode != 1 || !strings.Contains(got.Stderr, "sandbox "+unsavable.ID+" is left out") ||
		!strings.Contains(got.Stderr, "8 were running; 2 of them") {
		t.Fatalf("the backup ended with %s", got)
	}
	taken := time.Now()
	if left := harness.Stored(first, "snapshots"); len(left) >= held {
		t.Errorf("the backup has left snapshots of its own: %v", left)
	}
	for _, sb := range []*harness.Sandbox{large, resumed, container, memoryless, unsavable} {
		harness.WantSleeper(t, sb, true)
	}
	tasks.Same(tasks.Get(beginning.ID).Status, "running")
	tasks.Cancel(waiting.ID)
	tasks.Cancel(beginning.ID)
	tasks.Cancel(retried.ID)
	unsavable.Kill(t)
	memoryless.Kill(t)
	first.Stop(t)

	hearsWebhooks.Store(true)
	second := harness.Restore(t, options, file, unsavable.ID)
	v, tasks := users.Admin(t, second), users.NewTasks(t, second)
	if from := v.Detail(brief.ID).EndAt; from.Before(taken) {
		t.Errorf("a retention counts from %s, before the restore", from)
	}

	_, output := tasks.Ends(ending.ID, "succeeded")
	tasks.Same(output, "first\ndone\n")
	tasks.Replies(http.StatusOK, "first", "GET", "/api/tasks/"+ending.ID+"/artifacts/runs", nil)
	harness.AwaitReply(t, second, "GET", "/api/tasks/"+ending.ID, http.StatusOK, `"delivered"`)
	lost, _ := tasks.Ends(beginning.ID, "sandbox_lost")
	tasks.Blames(lost, "restored from a backup")
	_, output = tasks.Ends(waiting.ID, "succeeded")
	tasks.Same(output, "first\nsecond\nthird\n")
	_, output = tasks.Ends(retried.ID, "succeeded")
	tasks.Same(output, "attempt 1\nattempt 2\n")

	var projects []rest.Project
	v.Call("GET /api/projects", nil, &projects)
	if held := projects[0].InUse; held.Sandboxes != 0 || held.StorageMB < 64 {
		t.Errorf("with every sandbox paused, the project holds %+v", held)
	}
	for sb, hasMemory := range map[*harness.Sandbox]bool{
		large: true, paused: true, resumed: true, container: false, memoryless: false,
	} {
		tasks.Same(tasks.StateOf(sb.ID), "paused")
		harness.WantSleeper(t, second.Connect(t, sb.ID), hasMemory)
	}
	v.Run(large.ID, "sha256sum --check sum")
	if again := users.Execute(t, second,
		harness.JSON{"session": "calls", "command": "cat notes"}); again.Stdout != "call\n" || again.SandboxID != call.SandboxID {
		t.Errorf("the session answers %+v", again)
	}
	if ids := second.List(t); slices.Contains(ids, killed.ID) || slices.Contains(ids, unsavable.ID) {
		t.Errorf("the restored server lists %v", ids)
	}
	v.Gets("GET /sandboxes/"+unsavable.ID+"/logs", "/home/user/huge")
}

func TestABackupNamesDamageAndHasTheSuspended(t *testing.T) {
	t.Parallel()
	options := harness.Options{Flags: []string{"--pool-size=0", "--overcommit=4"}}
	first := harness.Start(t, options)
	u := users.Admin(t, first)
	damaged := first.Create(t, nil)
	u.OK("sandbox", "pause", damaged.ID, "--files-only")
	u.Here(`printf '!' | dd of=` + harness.Stored(first, "snapshots")[0] + `/files.tar bs=1 seek=3 conv=notrunc`)
	// Other images are the tests' cache, under another name.
	shared := harness.Stored(first, "images")
	u.ImportBare()
	for _, image := range harness.Stored(first, "images") {
		if !slices.Contains(shared, image) && filepath.Ext(image) == ".erofs" {
			u.Here(`printf '!' | dd of=` + image + ` bs=1 seek=3 conv=notrunc`)
		}
	}

	// Without overcommit the host can reserve memory for only one of these, and the other stays suspended.
	var hostBytes float64
	_, gauge, _ := strings.Cut(string(u.Try("GET /metrics", nil).Body), `cubby_capacity_bytes{kind="total",resource="memory"}`)
	_, err := fmt.Sscan(gauge, &hostBytes)
	harness.Must(t, err)
	var large []*harness.Sandbox
	for range 2 {
		large = append(large, first.Create(t, harness.JSON{"memoryMB": int(0.55*hostBytes) >> 20}))
		large[len(large)-1].Run(t, harness.StartSleeper)
	}
	first.Options.Flags = []string{"--pool-size=0", "--overcommit=1"}
	first.Restart(t)
	harness.AwaitReply(t, first, "GET", "/metrics", http.StatusOK, `cubby_sandboxes{state="suspended"} 1`)

	u.Here("echo an earlier backup >saved")
	flaw := "sandbox " + damaged.ID + ": the snapshot is damaged"
	if said := u.Exits(1, flaw, "backup", "saved").Stderr; !strings.Contains(said, "template bare of project default: ") {
		t.Errorf("the damaged image is not named: %s", said)
	}
	u.Holds("saved", "an earlier backup\n")
	second := harness.Restore(t, options, filepath.Join(u.Dir, "saved.incomplete"), flaw)
	harness.WantResponse(t, second, "POST", "/v2/sandboxes/"+damaged.ID+"/connect", nil,
		http.StatusInternalServerError, "damaged")
	for _, sb := range large {
		if state := users.Admin(t, second).Detail(sb.ID).State; state != "paused" {
			t.Errorf("sandbox %s is %s", sb.ID, state)
		}
		harness.WantSleeper(t, second.Connect(t, sb.ID), true)
	}
}
