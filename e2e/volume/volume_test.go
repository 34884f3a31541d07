package volume

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

func loopDevicesOf(dataDir string) (images []string) {
	devices, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, device := range devices {
		if image, _ := os.ReadFile(device); strings.HasPrefix(string(image), dataDir) {
			images = append(images, string(image))
		}
	}
	return images
}

func awaitLoopDevices(t *testing.T, s *harness.Server, want int) {
	t.Helper()
	harness.Eventually(t, func() error {
		if found := loopDevicesOf(s.DataDir); len(found) != want {
			return fmt.Errorf("loop devices have %q, want %d", found, want)
		}
		return nil
	})
}

func TestVolumes(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{})
	for _, test := range []struct {
		name string
		run  func(*testing.T, *harness.Server)
	}{
		{"sharing", volumeSharing}, {"size limit", volumeSizeLimit}, {"planted files", volumePlantedFiles},
		{"bad requests", volumeBadRequests}, {"pause and fork", volumePauseAndFork}, {"lost file", volumeLostFile},
		{"snapshots", volumeSnapshots}, {"delete races create", volumeDeleteRace}, {"command line", volumeCommandLine},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, s) })
	}
}

func volumeSharing(t *testing.T, s *harness.Server) {
	v := fixture.NewVolume(t, s, "shared")
	v.Write(t, "/from/api", "api\n")
	fresh := v.At("/home/user/deep/er")
	fresh["fresh"] = true
	pooled, booted, stranger := s.Create(t, v.At("/data")), s.Create(t, fresh), s.Create(t, nil)
	pooled.Run(t, "echo pooled >>/data/from/api; cp /bin/echo /data")
	harness.WantSame(t, booted.Run(t, "touch deep/mine; deep/er/echo booted >>deep/er/from/api; cat deep/er/from/api"),
		"api\npooled\nbooted\n")
	harness.WantSame(t, pooled.Run(t, "tail -1 /data/from/api"), "booted\n")
	harness.WantSame(t, stranger.Run(t, "sudo ls -A /.cubby/volumes"), "")
	if result := stranger.Exec(t, "root", "ln -s / /.cubby/volumes/"+v.ID); !strings.Contains(result.Stderr, "Read-only") {
		t.Errorf("a guest could write beside its volumes: %s", result)
	}
	harness.WantResponse(t, s, "GET", "/sandboxes/"+pooled.ID, nil, 200, `"volumeMounts":[{"name":"shared","path":"/data"}]`)
	pooled.Run(t, "touch /tmp/own")
	var diff struct{ Changes []struct{ Path string } }
	s.Call(t, "GET", "/api/sandboxes/"+pooled.ID+"/diff", nil, &diff)
	if listed := fmt.Sprint(diff); strings.Contains(listed, "/data") || !strings.Contains(listed, "/tmp/own") {
		t.Errorf("the diff is %s", listed)
	}

	harness.WantResponse(t, s, "DELETE", "/volumes/"+v.ID, nil, 409, "2 running or paused")
	booted.Kill(t)
	s.Call(t, "POST", "/sandboxes/"+pooled.ID+"/pause", nil, nil)
	harness.WantResponse(t, s, "DELETE", "/volumes/"+v.ID, nil, 409, pooled.ID)
	pooled.Kill(t)
	harness.WantSame(t, v.Read(t, "/from/api"), "api\npooled\nbooted\n")
	s.Call(t, "DELETE", "/volumes/"+v.ID, nil, nil)
	harness.WantReply(t, v.Try(t, "GET", "file", "/from/api", nil), 404, `"code":"not_found"`)
	awaitLoopDevices(t, s, 0)
	stranger.Kill(t)
}

func volumeSizeLimit(t *testing.T, s *harness.Server) {
	v := fixture.NewVolume(t, s, "small")
	v.Write(t, "/kept", "kept")
	sb := s.Create(t, v.At("/data"))
	defer sb.Kill(t)
	if result := sb.Exec(t, "root", "head -c 64M /dev/zero >/data/big"); !strings.Contains(result.Stderr, "No space left") {
		t.Fatalf("64 MB went into a volume of 32: %s", result)
	}
	tooMuch := strings.Repeat("x", 100<<10)
	harness.WantReply(t, v.Try(t, "PUT", "file", "/kept", strings.NewReader(tooMuch)), 507, "full")
	harness.WantReply(t, v.Try(t, "PUT", "file", "/kept", io.MultiReader(strings.NewReader(tooMuch))), 507, "full")
	harness.WantSame(t, v.Read(t, "/kept"), "kept")
	sb.Run(t, "rm -f /data/big; sync /data; head -c 8M /dev/zero >/data/fits")
}

func volumePlantedFiles(t *testing.T, s *harness.Server) {
	outside := t.TempDir()
	if err := os.WriteFile(outside+"/private", []byte("private"), 0o600); err != nil {
		t.Fatal(err)
	}
	v := fixture.NewVolume(t, s, "planted")
	sb := s.Create(t, v.At("/data"))
	defer sb.Kill(t)
	sb.Run(t, fmt.Sprintf(`cd /data; ln -s %s absolute; ln -s %s%[1]s relative; ln -s %[1]s/private file
		mkdir real; echo '<script>' >real/page.html; ln -s real inside; sudo mknod device c 0 0; mkfifo pipe`, outside,
		strings.Repeat("../", 20)))
	for _, link := range []string{"/absolute", "/relative"} {
		for _, call := range [][3]string{
			{"GET", "file", "/private"}, {"GET", "path", "/private"}, {"GET", "dir", ""},
			{"PUT", "file", "/new"}, {"POST", "dir", "/new"}, {"DELETE", "path", "/private"},
		} {
			harness.WantReply(t, v.Try(t, call[0], call[1], link+call[2], nil), 400, "leads out of the volume")
		}
	}
	harness.WantReply(t, v.Try(t, "PATCH", "path", "/file", strings.NewReader(`{"mode":511}`)), 400, "leads out of the volume")
	harness.WantReply(t, v.Try(t, "GET", "path", "/file", nil), 200, `"type":"symlink"`)
	harness.WantReply(t, v.Try(t, "GET", "file", "/device", nil), 400, "not a regular file")
	harness.WantReply(t, v.Try(t, "GET", "file", "/pipe", nil), 404, "") // It lives in the guest's kernel alone.
	v.Write(t, "/file", "replaces the link")
	page := v.Try(t, "GET", "file", "/inside/page.html", nil)
	harness.WantReply(t, page, 200, "<script>")
	harness.WantSame(t, page.Header.Get("Content-Type")+" "+page.Header.Get("Content-Security-Policy"),
		"application/octet-stream sandbox")
	harness.WantReply(t, v.Try(t, "DELETE", "path", "/absolute", nil), 204, "")
	entries, _ := os.ReadDir(outside)
	private, _ := os.ReadFile(outside + "/private")
	harness.WantSame(t, fmt.Sprintf("%d %s", len(entries), private), "1 private")
}

func volumeBadRequests(t *testing.T, s *harness.Server) {
	v, other := fixture.NewVolume(t, s, "strict"), fixture.NewVolume(t, s, "other")
	harness.WantResponse(t, s, "POST", "/volumes", harness.JSON{"name": "strict"}, 400, "already exists")
	harness.WantResponse(t, s, "POST", "/volumes", harness.JSON{"name": "../x"}, 400, "name")
	harness.WantResponse(t, s, "POST", "/volumes", harness.JSON{"name": "x", "sizeMB": 1}, 400, "size")
	for path, cause := range map[string]string{
		"data": "absolute", "/": "absolute", "/tmp/../.cubby/x": "/.cubby", "/etc/passwd": "a file is in the way",
	} {
		body := v.At(path)
		body["templateID"] = "base"
		harness.WantResponse(t, s, "POST", "/sandboxes", body, 400, cause)
	}
	for cause, mounts := range harness.InOrder(map[string][]harness.JSON{
		"was not found": {{"name": "absent", "path": "/a"}},
		"overlap":       {{"name": "strict", "path": "/a"}, {"name": "other", "path": "/a/b"}},
	}) {
		harness.WantResponse(t, s, "POST", "/sandboxes", harness.JSON{"templateID": "base", "volumeMounts": mounts}, 400, cause)
	}
	for _, v.Token = range []string{other.Token, harness.APIKey, ""} {
		harness.WantReply(t, v.Try(t, "GET", "dir", "/", nil), 401, `"code":"unauthorized"`)
	}
	s.Call(t, "DELETE", "/volumes/"+v.ID, nil, nil)
}

func volumePauseAndFork(t *testing.T, s *harness.Server) {
	v, sb := fixture.Appending(t, s, "paused")
	defer sb.Kill(t)
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", nil, nil)
	v.Write(t, "/meanwhile", "new")
	s.Connect(t, sb.ID)
	fixture.AppendLine(t, sb, "two")
	harness.WantSame(t, sb.Run(t, "cat /data/meanwhile"), "new")

	var forks []struct{ Sandbox harness.Sandbox }
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/fork", nil, &forks)
	fork := s.Connect(t, forks[0].Sandbox.ID)
	fixture.AppendLine(t, fork, "fork")
	fork.Kill(t)

	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": false}, nil)
	s.Connect(t, sb.ID)
	harness.WantSame(t, sb.Run(t, "echo booted >>/data/log; ls /tmp/two.done"), "/tmp/two.done\n")
	harness.WantSame(t, v.Read(t, "/log"), "one\ntwo\nfork\nbooted\n")
}

func volumeLostFile(t *testing.T, s *harness.Server) {
	v, sb := fixture.Appending(t, s, "lossy")
	defer sb.Kill(t)
	pause, connect := "/sandboxes/"+sb.ID+"/pause", "/v2/sandboxes/"+sb.ID+"/connect"
	loseWhilePaused := func() {
		s.Call(t, "POST", pause, nil, nil)
		harness.WantReply(t, v.Try(t, "DELETE", "path", "/log", nil), 204, "")
		harness.WantResponse(t, s, "POST", connect, nil, 409, `\"/log\" of volume lossy`)
	}
	loseWhilePaused()
	v.Write(t, "/log", "back\n")
	s.Connect(t, sb.ID)
	fixture.AppendLine(t, sb, "two")
	harness.WantSame(t, v.Read(t, "/log"), "back\ntwo\n")

	loseWhilePaused()
	s.Call(t, "POST", connect, harness.JSON{"memory": false}, nil)
	sb.Run(t, "rm /tmp/two.done /tmp/lines; "+fixture.StartAppender)
	fixture.AppendLine(t, sb, "three")

	// Lost while it runs: gVisor cannot save a file that it knows to be gone.
	v.Write(t, "/log", "replaced\n")
	harness.WantSame(t, sb.Run(t, "cat /data/log"), "replaced\n")
	harness.WantResponse(t, s, "POST", pause, nil, 400, `\"/log\"`)
	fixture.AppendLine(t, sb, "four")
	s.Call(t, "POST", pause, harness.JSON{"memory": false}, nil)
}

func volumeSnapshots(t *testing.T, s *harness.Server) {
	first, second := fixture.NewVolume(t, s, "first"), fixture.NewVolume(t, s, "second")
	first.Write(t, "/name", "first")
	second.Write(t, "/name", "second")
	sb := s.Create(t, first.At("/data"))
	defer sb.Kill(t)
	sb.Run(t, "cat /data/name; cd /data; sleep 1000 >/dev/null 2>&1 &")
	snapshot := func(of *harness.Sandbox) string {
		var taken struct{ SnapshotID string }
		s.Call(t, "POST", "/sandboxes/"+of.ID+"/snapshots", nil, &taken)
		return taken.SnapshotID
	}
	from := func(id string, body harness.JSON) harness.JSON {
		body["templateID"] = id
		return body
	}
	const everything = "sudo sh -c 'cat /data/name /other/name /.cubby/volumes/*/name 2>/dev/null; true'"
	idle := snapshot(sb)
	for want, body := range map[string]harness.JSON{
		"": {}, "firstfirst": first.At("/other"), "secondsecond": second.At("/data"),
	} {
		child := s.Create(t, from(idle, body))
		harness.WantSame(t, child.Run(t, everything), want)
		s.Call(t, "POST", "/api/sandboxes/"+child.ID+"/rollback", harness.JSON{"snapshotID": idle}, nil)
		s.Call(t, "POST", "/sandboxes/"+child.ID+"/pause", nil, nil)
		harness.WantSame(t, s.Connect(t, child.ID).Run(t, everything), want)
		child.Kill(t)
	}

	sb.Run(t, fixture.StartAppender)
	fixture.AppendLine(t, sb, "one")
	busy := snapshot(sb)
	harness.WantResponse(t, s, "POST", "/sandboxes", from(busy, second.At("/data")), 409, "does not have that volume")
	fixture.AppendLine(t, sb, "two")
	s.Call(t, "POST", "/api/sandboxes/"+sb.ID+"/rollback", harness.JSON{"snapshotID": busy}, nil)
	fixture.AppendLine(t, sb, "three")
	harness.WantSame(t, first.Read(t, "/log"), "one\ntwo\nthree\n")
}

func volumeDeleteRace(t *testing.T, s *harness.Server) {
	for round := range 4 {
		v := fixture.NewVolume(t, s, fmt.Sprint("raced", round))
		body := v.At("/data")
		body["templateID"] = "base"
		var created, deleted harness.Reply
		var both sync.WaitGroup
		both.Go(func() { created, _ = s.Try("POST", "/sandboxes", body) })
		both.Go(func() { deleted, _ = s.Try("DELETE", "/volumes/"+v.ID, nil) })
		both.Wait()
		if deleted.Status == 204 {
			harness.WantReply(t, created, 400, v.Name)
			continue
		}
		harness.WantReply(t, deleted, 409, "in use")
		var made harness.Sandbox
		if err := json.Unmarshal(created.Body, &made); err != nil {
			t.Fatal(err)
		}
		sb := s.Connect(t, made.ID)
		sb.Run(t, "touch /data/works")
		sb.Kill(t)
		s.Call(t, "DELETE", "/volumes/"+v.ID, nil, nil)
	}
}

func volumeCommandLine(t *testing.T, s *harness.Server) {
	cubby := func(args ...string) string {
		t.Helper()
		result := s.CLI(t, args...)
		if result.ExitCode != 0 {
			t.Fatalf("cubby %v: %s", args, result)
		}
		return result.Stdout
	}
	local := filepath.Join(t.TempDir(), "job.sh")
	if err := os.WriteFile(local, []byte("#!/bin/sh\necho done >/v/out\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	cubby("volume", "create", "cli", "--size", "20M")
	cubby("volume", "files", "put", "cli", local, "/bin/")
	cubby("run", "--volume", "cli:/v", "--", "/v/bin/job.sh")
	cubby("volume", "files", "get", "cli", "/out", local)
	got, _ := os.ReadFile(local)
	harness.WantSame(t, string(got), "done\n")
	cubby("volume", "files", "rm", "cli", "/bin")
	shown := cubby("volume", "files", "ls", "cli") + cubby("volume", "info", "cli") + cubby("volume", "list")
	if !strings.Contains(shown, "/out") || strings.Contains(shown, "/bin") || strings.Count(shown, "20 MiB") != 2 {
		t.Errorf("the commands showed:\n%s", shown)
	}
	cubby("volume", "delete", "cli")
	if result := s.CLI(t, "sandbox", "create", "-v", "./src:/src"); !strings.Contains(result.Stderr,
		"a directory of the host cannot be mounted") {
		t.Error(result)
	}
}
