package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"cubby/e2e/harness"
)

func commands(a agent) {
	a = a.create(nil)
	a.equal(a.call("sandbox_exec", args{"command": "pwd; echo e >&2"}).text,
		"{\n  \"exitCode\": 0,\n  \"stdout\": \"/home/user\\n\",\n  \"stderr\": \"e\\n\"\n}")
	a.call("sandbox_exec",
		args{"command": "echo $A $PWD", "cwd": "/tmp", "envs": args{"A": "é"}, "timeoutMs": 0}).has(args{"stdout": "é /tmp\n"})
	a.fails("sandbox_exec", args{"command": "echo out; echo err >&2; exit 3"}).has(args{
		"exitCode": 3, "stdout": "out\n", "stderr": "err\n",
	})
	a.fails("sandbox_exec", args{"command": "no-such-program"}, "not found").has(args{"exitCode": 127})
	a.fails("sandbox_exec", args{"command": "echo so far; sleep 600", "timeoutMs": 2000},
		"timed out").has(args{"stdout": "so far\n"})
	a.fails("sandbox_exec", args{"command": "true", "cwd": "/no/such"}, "/no/such")
	a.equal(a.sh(`printf 'a\377b'`), "a\uFFFDb")

	// A call that is cancelled takes its command with it.
	ctx, cancel := context.WithCancel(a.Context())
	defer cancel()
	go func() { _, _ = a.session.CallTool(ctx, a.params("sandbox_exec", args{"command": "sleep 601"})) }()
	a.awaitListed("sleep 601", true)
	cancel()
	a.awaitListed("sleep 601", false)
}

func (a agent) awaitListed(command string, want bool) {
	a.Helper()
	harness.Eventually(a, func() error {
		if list := a.call("sandbox_process_list", nil).text; strings.Contains(list, command) != want {
			return errors.New(list)
		}
		return nil
	})
}

func longOutput(a agent) {
	a = a.create(nil)
	var whole strings.Builder
	for i := range 30000 {
		fmt.Fprintf(&whole, "строка €%d\n", i)
	}
	ran := a.call("sandbox_exec", args{"command": "echo warning >&2; sleep 0.1; seq -f 'строка €%g' 0 29999"}).has(args{
		"stderr": "warning\n",
	})
	head, rest, _ := strings.Cut(ran.str("stdout"), "\n[... ")
	notice, tail, _ := strings.Cut(rest, " ...]\n")
	var omitted, total, pid, offset int
	a.scan(notice, "%d of %d bytes omitted. sandbox_process_output reads on with pid %d and offset %d", &omitted,
		&total, &pid, &offset)
	a.equal([]int{total, len(head) + omitted + len(tail), pid}, []int{whole.Len(), whole.Len(), ran.num("pid")})
	a.equal(strings.HasSuffix(whole.String(), tail) && len(head)+len(tail) <= 100_000 && len(tail) > 49_000, true)

	for more := true; more; {
		part := a.call("sandbox_process_output", args{"pid": pid, "offset": offset}).has(args{"running": false, "exitCode": 0})
		head, offset = head+part.str("stdout"), part.num("nextOffset")
		more = offset < part.num("totalBytes")
	}
	a.equal(head == whole.String(), true)

	found := a.call("sandbox_process_output", args{"pid": pid, "pattern": "€15000$|warn"}).has(args{"stderr": "0:warning\n"})
	a.scan(found.str("stdout"), "%d:строка €15000\n", &offset)
	a.call("sandbox_process_output", args{"pid": pid, "offset": offset}).says(`"stdout": "строка €15000\n`)
	many := a.call("sandbox_process_output", args{"pid": pid, "pattern": "€"})
	a.equal(strings.Count(many.str("stdout"), "\n"), 1000)
	a.call("sandbox_process_output", args{"pid": pid, "offset": many.num("nextOffset")}).says(`"stdout": "строка €1000\n`)
	a.fails("sandbox_process_output", args{"pid": pid, "pattern": "("}, "regexp")
	a.fails("sandbox_process_output", args{"pid": pid, "offset": 1 << 30}, "past the end")
}

func background(a agent) {
	a = a.create(nil)
	a.equal(a.call("sandbox_process_list", nil).text, "No running processes.")
	const command = "echo first; until [ -e go ]; do sleep 0.05; done; echo second >&2; exit 4"
	pid := a.call("sandbox_exec_background", args{"command": command}).has(args{"command": command}).num("pid")
	a.call("sandbox_process_list", nil).says(fmt.Sprintf(`"pid": %d`, pid), `"command": "/bin/bash"`, command)
	a.call("sandbox_process_output", args{"pid": pid, "pattern": "first", "waitMs": 60_000})
	a.call("sandbox_process_output", args{"pid": pid, "waitMs": 100}).has(args{
		"stdout": "first\n", "nextOffset": 6, "running": true, "exitCode": nil,
	})
	a.sh("touch go")
	a.call("sandbox_process_output", args{"pid": pid, "offset": 6, "waitMs": 60_000}).has(args{
		"stdout": "", "stderr": "second\n", "running": false, "exitCode": 4,
	})
	a.fails("sandbox_process_kill", args{"pid": pid}, fmt.Sprintf("Error: Process %d not found.", pid))

	first := pid
	pid = a.call("sandbox_exec_background", args{"command": "sleep 600 & echo $!; wait"}).num("pid")
	var child int
	a.scan(a.call("sandbox_process_output", args{"pid": pid, "pattern": ".", "waitMs": 60_000}).str("stdout"), "0:%d", &child)
	a.call("sandbox_process_kill", args{"pid": pid}).says(fmt.Sprint(pid))
	a.call("sandbox_process_output", args{"pid": pid, "waitMs": 60_000}).has(args{"exitCode": 137})
	a.sh(fmt.Sprintf("while kill -0 %d; do sleep 0.05; done", child))

	// Old logs make room, or the sandbox would in the end refuse all commands.
	for range 64 {
		pid = a.call("sandbox_exec_background", args{"command": "true"}).num("pid")
		a.call("sandbox_process_output", args{"pid": pid, "waitMs": 60_000})
	}
	a.fails("sandbox_process_output", args{"pid": first}, "not found", "64")
}
