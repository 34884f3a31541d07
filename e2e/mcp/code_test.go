package mcp

import (
	"bytes"
	"image/png"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	interpreterTemplate = "code-interpreter-v1"
	plot                = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
)

func (r result) requireOnePNG() {
	r.t.Helper()
	r.has(args{"images": 1})
	picture := r.Content[len(r.Content)-1].(*sdk.ImageContent)
	if _, err := png.Decode(bytes.NewReader(picture.Data)); err != nil || picture.MIMEType != "image/png" || len(r.text) > 2000 {
		r.t.Fatalf("got %s (%v) beside %.3000s", picture.MIMEType, err, r.text)
	}
}

func cells(a agent) {
	a.create(nil).fails("sandbox_run_code", args{"code": "1"}, interpreterTemplate)
	a = a.create(args{"templateId": interpreterTemplate})
	a.call("sandbox_run_code", args{"code": "x = 6; print('set')"}).has(args{"stdout": "set\n", "results": []any{}})
	a.call("sandbox_run_code", args{"code": plot}).requireOnePNG()
	a.fails("sandbox_run_code", args{"code": "print('before'); 1/0"}, "ZeroDivisionError").has(args{"stdout": "before\n"})
	a.fails("sandbox_run_code", args{"code": "import time; time.sleep(600)", "timeoutMs": 1000}, "interrupted")
	a.call("sandbox_run_code", args{"code": "import os; x * int(os.environ['N'])", "envs": args{"N": "7"}}).has(args{
		"results": []any{"42"},
	})

	var path string
	var offset int
	a.scan(a.call("sandbox_run_code", args{"code": "print('a' * 50000 + 'middle' + 'z' * 90000)"}).str("stdout"),
		"with path %s and offset %d", &path, &offset)
	a.call("sandbox_file_read", args{"path": path, "offset": offset, "limit": 7}).says("middlez\n")
}

func oneCall(a agent) {
	const tool = "execute_in_sandbox"
	done := a.call(tool, args{
		"command": "tr a-z A-Z < in > out; echo $A; head -c 300000 /dev/zero > big", "envs": args{"A": "b"},
		"files": []args{{"path": "in", "content": "hi"}}, "artifacts": []string{"out", "big"},
	}).has(args{"exitCode": 0, "stdout": "b\n"}).says(`"content": "HI"`, "does not fit")
	a.in(done.str("sandboxId")).fails("sandbox_info", nil, "not found")
	a.fails(tool, args{"command": "echo out; exit 3"}).has(args{"exitCode": 3, "stdout": "out\n"})
	a.fails(tool, args{"command": "sleep 600", "timeoutMs": 200}).has(args{"timedOut": true})
	a.fails(tool, nil, "command")
	long := a.call(tool, args{"command": "yes | head -c 3000000"}).says("2900000 of 3000000 bytes omitted")
	a.equal(strings.Count(long.str("stdout"), "y\n"), 50_000)

	session := strings.ReplaceAll(a.Name(), "/", "-")
	id := a.call(tool, args{
		"code": "x = 42\n" + strings.Replace(plot, "show()", "savefig('p.png'); plt.close()", 1), "session": session,
	}).str("sandboxId")
	a.call(tool, args{"code": "x", "session": session, "artifacts": []string{"p.png"}}).has(args{
		"results": []any{"42"}, "newSandbox": false,
	}).requireOnePNG()
	a.call(tool, args{"code": plot, "session": session}).requireOnePNG()
	a.in(id).call("sandbox_kill", nil)
}
