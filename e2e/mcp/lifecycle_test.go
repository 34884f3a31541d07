package mcp

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"cubby/e2e/harness"
)

func lifecycle(a agent) {
	labels := args{"task": a.Name()}
	made := a.call("sandbox_create", args{"metadata": labels, "timeoutMs": 600_000}).has(args{
		"templateId": "base", "metadata": labels,
	})
	made.says(`"gitAuth": "not configured`, `"createdAt"`, `"message"`)
	id := made.str("sandboxId")
	a.in(id).sh("echo kept > note")
	pid := a.in(id).call("sandbox_exec_background", args{"command": "echo begun; sleep 600"}).num("pid")

	// Another process of the MCP server knows all that the first did.
	a = a.reconnect(a.T, admin)
	a.call("sandbox_list", nil).says(id, a.Name())
	box := a.in(id)
	box.call("sandbox_keep_alive", args{"timeoutMs": 3_600_000}).says(id, "3600 seconds")
	end, err := time.Parse(time.RFC3339, box.call("sandbox_info", nil).str("endAt"))
	a.equal(err == nil && time.Until(end) > 50*time.Minute, true)

	box.call("sandbox_pause", nil).has(args{"sandboxId": id})
	box.call("sandbox_pause", nil)
	box.fails("sandbox_exec", args{"command": "true"}, "Error: ", "sandbox_resume")
	a.equal(strings.Contains(a.call("sandbox_list", nil).text, id), false)
	a.call("sandbox_list", args{"state": "paused"}).says(id)
	box.call("sandbox_resume", nil).has(args{"sandboxId": id}).says("gitAuth")
	box.call("sandbox_info", nil).has(args{"templateId": "base", "metadata": labels, "state": "running"})
	a.equal(box.sh("cat note"), "kept\n")
	box.call("sandbox_process_output", args{"pid": pid, "pattern": "begun", "waitMs": 60_000}).has(args{
		"stdout": "0:begun\n", "running": true,
	})

	box.call("sandbox_pause", nil)
	box.call("sandbox_kill", nil).says(id)
	for _, tool := range []string{
		"sandbox_kill", "sandbox_info", "sandbox_pause", "sandbox_resume", "sandbox_file_list", "sandbox_fork",
	} {
		box.fails(tool, nil, fmt.Sprintf("Error: Sandbox %q not found.", id))
	}
	for _, id := range []string{"..", "../templates", "a?b", "."} {
		a.in(id).fails("sandbox_info", nil, "not found")
	}
	a.fails("sandbox_create", args{"templateId": "no-such"}, "no-such")
	a.fails("sandbox_create", args{"timeoutMs": 86_400_001}, "24")
	a.fails("sandbox_create", args{"timeoutMs": -1}, "timeoutMs")
	a.fails("sandbox_create", args{"template": "base"}, "template")
	a.fails("sandbox_info", nil, "sandboxId")
}

func urls(a agent) {
	a = a.create(nil)
	local := filepath.Join(a.TempDir(), "données.bin")
	must(a.T, os.WriteFile(local, []byte("sent\x00"), 0o644))

	upload := a.call("sandbox_upload_url", nil).has(args{"destinationPath": "/home/user"}).str("uploadUrl")
	a.curl("-F", "file=@"+local, upload)
	upload = a.call("sandbox_upload_url", args{"path": "in/new"}).str("uploadUrl")
	a.curl("-F", "file=@"+local, "-F", "file=@"+local+";filename=../../other", upload)
	a.equal(a.sh("cat données.bin in/new/données.bin in/new/other"), "sent\x00sent\x00sent\x00")
	a.fails("sandbox_upload_url", args{"path": "données.bin"}, "is a file")

	a.equal(a.curl(a.call("sandbox_download_url", args{"path": "données.bin"}).str("downloadUrl")), "sent\x00")
	a.fails("sandbox_download_url", args{"path": "missing"}, "missing")
	a.fails("sandbox_download_url", args{"path": "in"}, "directory")

	brief := args{"path": "in/new/other", "expiresInMs": 1000}
	download := a.call("sandbox_download_url", brief).str("downloadUrl")
	brief["path"] = "in"
	upload = a.call("sandbox_upload_url", brief).str("uploadUrl")
	harness.Eventually(a, func() error {
		if answers := a.curl(download) + a.curl("-F", "file=@"+local, upload); strings.Count(answers, "has expired") != 2 {
			return errors.New(answers)
		}
		return nil
	})

	pid := a.call("sandbox_exec_background", args{"command": "python -u -m http.server 8000"}).num("pid")
	a.call("sandbox_process_output", args{"pid": pid, "pattern": "Serving", "waitMs": 60_000}).says("Serving HTTP")
	address := a.call("sandbox_get_url", args{"port": 8000}).has(args{"port": 8000}).says(`"host": "8000-` + a.sandbox)
	a.equal(a.curl(address.str("url")+"/in/new/other"), "sent\x00")
	a.fails("sandbox_get_url", args{"port": 70000}, "port")
}

func snapshots(a agent) {
	a = a.create(nil)
	a.sh("mkdir w; echo one > w/a; echo gone > w/b")
	id := a.call("sandbox_snapshot", nil).str("snapshotId")
	a.sh("echo two > w/a; rm w/b; seq 100000 > w/c")

	since := args{"snapshotId": id, "path": "/home/user/w", "patch": true}
	diff := a.call("sandbox_diff", since).says(`"kind": "changed"`, `"kind": "removed"`, `"kind": "added"`,
		`-one\n+two`, "+100000")
	var next int
	a.scan(diff.str("patch"), "Call again with patchOffset %d", &next)
	since["patchOffset"] = next
	a.call("sandbox_diff", since).says(`\n+12345\n`)

	copies := a.call("sandbox_fork", args{"count": 2}).fields()["sandboxIds"].([]any)
	a.equal(len(copies), 2)
	a.call("sandbox_rollback", args{"snapshotId": id})
	a.equal(a.sh("cat w/*"), "one\ngone\n")
	for _, id := range copies {
		a.equal(a.in(id.(string)).sh("cat w/a"), "two\n")
		a.in(id.(string)).call("sandbox_kill", nil)
	}
	a.fails("sandbox_rollback", args{"snapshotId": "no-such"}, "no-such")
	a.equal(a.create(args{"templateId": id}).sh("cat w/a"), "one\n")
}

func runtimes(a agent) {
	box := a.create(args{"runtime": "Container"})
	box.call("sandbox_info", nil).has(args{"runtime": "container"})
	box.call("sandbox_snapshot", nil).has(args{"memory": false})
	box.fails("sandbox_fork", nil, "the runtime container cannot save memory")
	box.call("sandbox_pause", nil).says("files only")

	limited := a.reconnect(a.T, access{key: newKey(a, "untrusted")})
	limited.fails("sandbox_create", args{"runtime": "container"}, "does not name it")
	limited.fails("execute_in_sandbox", args{"runtime": "container", "command": "true"}, "does not name it")
}
