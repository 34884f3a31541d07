package e2e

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
	"cubby/e2e/testnet"
	"cubby/internal/proto/rest"
)

// stalledBackup is a `cubby backup -` whose reader has stopped at the first byte.
func stalledBackup(u *cliUser, file string) (finish func() harness.Result) {
	u.t.Helper()
	var stderr strings.Builder
	cmd := u.command("backup", "-")
	cmd.Stderr = &stderr
	pipe, err := cmd.StdoutPipe()
	u.must(err)
	u.must(cmd.Start())
	stream := bufio.NewReader(pipe)
	_, err = stream.Peek(1)
	u.must(err)
	return func() harness.Result {
		saved, err := os.Create(file)
		u.must(err)
		defer saved.Close()
		_, err = io.Copy(saved, stream)
		u.must(err)
		_ = cmd.Wait() // The exit code tells.
		return harness.Result{Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
	}
}

func TestABackupRestoresOnAnEmptyDirectory(t *testing.T) {
	t.Parallel()
	options := harness.Options{Flags: []string{"--pool-size", "0"}}
	first := harness.Start(t, options)
	u := theAdmin(t, first)
	u.ok("volume", "create", "shared", "--size", "2G")
	u.here(`$CUBBY volume create idle --size 16 && echo still | $CUBBY volume files put idle - /note; echo hush | $CUBBY secret create token --host api.test`)
	paused := first.Create(t, harness.JSON{"volumeMounts": []harness.JSON{{"name": "shared", "path": "/data"}}})
	paused.Run(t, "head -c 3M /dev/urandom >/data/big; sha256sum /data/big >sum; "+startSleeper)
	u.ok("snapshot", "create", paused.ID, "--name", "kept", "--files-only")
	u.ok("sandbox", "pause", paused.ID)
	writer := first.Create(t, harness.JSON{"volumeMounts": []harness.JSON{{"name": "shared", "path": "/data"}}})
	writer.Run(t, "(while :; do date >>/data/log; sleep 0.01; done >/dev/null 2>&1 &); until [ -s /data/log ]; do sleep 0.05; done")
	task := u.ok("task", "run", "--detach", "--artifact", "out", "-c", "echo result | tee out")
	u.prints("result", "task", "logs", "-f", task)
	u.isRefused("GET /api/backup", nil, http.StatusUnauthorized, "root")

	// The snapshot is resumed away while the backup waits for its reader.
	saved := filepath.Join(u.dir, "saved")
	finish := stalledBackup(u.cliUser, saved)
	u.ok("sandbox", "resume", paused.ID)
	if got := finish(); got.ExitCode != 0 {
		t.Fatal(got)
	}
	writer.Run(t, "echo thawed >/data/after")

	restored := filepath.Join(u.dir, "restored")
	u.here(`head -c 2000000 saved >short; echo text >other`)
	u.exits(1, "cut short", "restore", "short", "--data-dir", restored)
	u.exits(1, "no file that `cubby backup` wrote", "restore", "other", "--data-dir", restored)
	u.exits(1, "another Cubby server", "restore", "saved")
	u.exits(1, "no --project", "backup", "one", "--project", "default")
	u.exits(1, "not empty", "restore", "saved", "--data-dir", u.dir)

	second := harness.Restore(t, options, saved, "paused sandboxes: 2, volumes: 2")
	v := theAdmin(t, second)
	var megabytes int
	if _, err := fmt.Sscan(v.here("du -sm $CUBBY_DATA_DIR/volumes"), &megabytes); err != nil || megabytes > 200 {
		t.Errorf("the volumes take %d MB (%v)", megabytes, err)
	}
	again := second.Connect(t, paused.ID)
	wantSleeper(t, again, true)
	again.Run(t, "sha256sum --check sum && test -s /data/log && test ! -e /data/after")
	if again.AccessToken != paused.AccessToken {
		t.Error("its token has changed")
	}
	v.prints("still", "volume", "files", "get", "idle", "/note", "-")
	v.prints("result", "task", "logs", task)
	v.run(writer.ID, `lines=$(wc -l </data/log); until [ $(wc -l </data/log) -gt $lines ]; do sleep 0.05; done`)
	v.ok("run", "--template", "kept", "--header", "api.test=X-Key: ${e2b.secrets.token}", "--", "test", "-s", "/home/user/sum")
	if reply := v.try("GET /api/tasks/"+task+"/artifacts/out", nil); string(reply.Body) != "result\n" {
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
	u, tasks := theAdmin(t, first), taskUser{t, first}
	sleeping := func(fields harness.JSON) *harness.Sandbox {
		sb := first.Create(t, fields)
		sb.Run(t, startSleeper)
		return sb
	}
	replaceOpenFile := func(name string) *harness.Sandbox {
		volume, sb := appending(t, first, name)
		volume.write(t, "/log", "replaced\n")
		sb.Run(t, "cat /data/log; "+startSleeper)
		return sb
	}

	// The backup stalls within the first one's snapshot, and comes to the others after they have changed.
	large := sleeping(nil)
	large.Run(t, "head -c 64M /dev/urandom >large; sha256sum large >sum")
	paused, resumed, killed := sleeping(nil), sleeping(nil), sleeping(nil)
	container, brief := sleeping(harness.JSON{"runtime": "container"}), sleeping(harness.JSON{"pausedRetentionSeconds": 3600})
	memoryless, unsavable := replaceOpenFile("one"), replaceOpenFile("two")
	unsavable.Run(t, "truncate -s 1T huge")
	call := oneCall(t, first, harness.JSON{"session": "calls", "command": "echo call >notes"})
	ending := tasks.submit(harness.JSON{
		"session": "busy", "command": "echo first | tee -a runs; " + awaitGo + "; echo done", "artifacts": []string{"runs"},
		"webhook": harness.JSON{"url": "https://hooks.test/", "secret": "whsec_" + strings.Repeat("A", 32)},
	})
	beginning := tasks.submit(harness.JSON{"session": "busy", "command": "echo second | tee -a runs; sleep 9999"})
	waiting := tasks.submit(harness.JSON{"session": "busy", "command": "echo third >>runs; cat runs; ! pgrep -x sleep"})
	retried := tasks.submit(harness.JSON{"command": "echo attempt $CUBBY_TASK_ATTEMPT; [ $CUBBY_TASK_ATTEMPT = 2 ] || sleep 9999", "retries": 1})
	tasks.prints(ending.ID, "first")
	tasks.prints(retried.ID, "attempt 1")

	file := filepath.Join(u.dir, "saved")
	finish := stalledBackup(u.cliUser, file)
	awaitStored(t, first, "snapshots", 1)
	wantSleeper(t, large, true)
	u.ok("sandbox", "pause", paused.ID, resumed.ID)
	first.Connect(t, resumed.ID)
	killed.Kill(t)
	first.Create(t, nil)
	tasks.proceed(ending.ID)
	tasks.prints(beginning.ID, "second")
	held := len(stored(first, "snapshots"))
	if got := finish(); got.ExitCode != 1 || !strings.Contains(got.Stderr, "sandbox "+unsavable.ID+" is left out") || !strings.Contains(got.Stderr, "8 were running; 2 of them") {
		t.Fatalf("the backup ended with %s", got)
	}
	taken := time.Now()
	if left := stored(first, "snapshots"); len(left) >= held {
		t.Errorf("the backup has left snapshots of its own: %v", left)
	}
	for _, sb := range []*harness.Sandbox{large, resumed, container, memoryless, unsavable} {
		wantSleeper(t, sb, true)
	}
	tasks.same(tasks.get(beginning.ID).Status, "running")
	tasks.cancel(waiting.ID)
	tasks.cancel(beginning.ID)
	tasks.cancel(retried.ID)
	unsavable.Kill(t)
	memoryless.Kill(t)
	first.Stop(t)

	hearsWebhooks.Store(true)
	second := harness.Restore(t, options, file, unsavable.ID)
	v, tasks := theAdmin(t, second), taskUser{t, second}
	if from := v.detail(brief.ID).EndAt; from.Before(taken) {
		t.Errorf("a retention counts from %s, before the restore", from)
	}

	_, output := tasks.ends(ending.ID, "succeeded")
	tasks.same(output, "first\ndone\n")
	tasks.answers(http.StatusOK, "first", "GET", "/api/tasks/"+ending.ID+"/artifacts/runs", nil)
	awaitReply(t, second, "GET", "/api/tasks/"+ending.ID, http.StatusOK, `"delivered"`)
	lost, _ := tasks.ends(beginning.ID, "sandbox_lost")
	tasks.blames(lost, "restored from a backup")
	_, output = tasks.ends(waiting.ID, "succeeded")
	tasks.same(output, "first\nsecond\nthird\n")
	_, output = tasks.ends(retried.ID, "succeeded")
	tasks.same(output, "attempt 1\nattempt 2\n")

	var projects []rest.Project
	v.call("GET /api/projects", nil, &projects)
	if held := projects[0].InUse; held.Sandboxes != 0 || held.StorageMB < 64 {
		t.Errorf("with every sandbox paused, the project holds %+v", held)
	}
	for sb, hasMemory := range map[*harness.Sandbox]bool{large: true, paused: true, resumed: true, container: false, memoryless: false} {
		tasks.same(tasks.stateOf(sb.ID), "paused")
		wantSleeper(t, second.Connect(t, sb.ID), hasMemory)
	}
	v.run(large.ID, "sha256sum --check sum")
	if again := oneCall(t, second, harness.JSON{"session": "calls", "command": "cat notes"}); again.Stdout != "call\n" || again.SandboxID != call.SandboxID {
		t.Errorf("the session answers %+v", again)
	}
	if ids := second.List(t); slices.Contains(ids, killed.ID) || slices.Contains(ids, unsavable.ID) {
		t.Errorf("the restored server lists %v", ids)
	}
	v.isTold("GET /sandboxes/"+unsavable.ID+"/logs", "/home/user/huge")
}

func TestABackupNamesDamageAndHasTheSuspended(t *testing.T) {
	t.Parallel()
	options := harness.Options{Flags: []string{"--pool-size=0", "--overcommit=4"}}
	first := harness.Start(t, options)
	u := theAdmin(t, first)
	damaged := first.Create(t, nil)
	u.ok("sandbox", "pause", damaged.ID, "--files-only")
	u.here(`printf '!' | dd of=` + stored(first, "snapshots")[0] + `/files.tar bs=1 seek=3 conv=notrunc`)
	// Other images are the tests' cache, under another name.
	shared := stored(first, "images")
	u.importBare()
	for _, image := range stored(first, "images") {
		if !slices.Contains(shared, image) && filepath.Ext(image) == ".erofs" {
			u.here(`printf '!' | dd of=` + image + ` bs=1 seek=3 conv=notrunc`)
		}
	}

	// Without overcommit the host can promise only one of these its memory, and the other stays suspended.
	var hostBytes float64
	_, gauge, _ := strings.Cut(string(u.try("GET /metrics", nil).Body), `cubby_capacity_bytes{kind="total",resource="memory"}`)
	_, err := fmt.Sscan(gauge, &hostBytes)
	check(t, err)
	var large []*harness.Sandbox
	for range 2 {
		large = append(large, first.Create(t, harness.JSON{"memoryMB": int(0.55*hostBytes) >> 20}))
		large[len(large)-1].Run(t, startSleeper)
	}
	first.Options.Flags = []string{"--pool-size=0", "--overcommit=1"}
	first.Restart(t)
	awaitReply(t, first, "GET", "/metrics", http.StatusOK, `cubby_sandboxes{state="suspended"} 1`)

	u.here("echo an earlier backup >saved")
	flaw := "sandbox " + damaged.ID + ": the snapshot is damaged"
	if said := u.exits(1, flaw, "backup", "saved").Stderr; !strings.Contains(said, "template bare of project default: ") {
		t.Errorf("the damaged image is not named: %s", said)
	}
	u.holds("saved", "an earlier backup\n")
	second := harness.Restore(t, options, filepath.Join(u.dir, "saved.incomplete"), flaw)
	wantRefusal(t, second, "POST", "/v2/sandboxes/"+damaged.ID+"/connect", nil, http.StatusInternalServerError, "damaged")
	for _, sb := range large {
		if state := theAdmin(t, second).detail(sb.ID).State; state != "paused" {
			t.Errorf("sandbox %s is %s", sb.ID, state)
		}
		wantSleeper(t, second.Connect(t, sb.ID), true)
	}
}
