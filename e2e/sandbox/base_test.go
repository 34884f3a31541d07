package sandbox

import (
	"testing"

	"cubby/e2e/harness"
)

// wheelScript makes a package to install, since sandboxes here reach no index.
const wheelScript = `
mkdir -p wheel/hello-1.dist-info && cd wheel
echo 'print("installed")' >hello.py
printf 'Metadata-Version: 2.1\nName: hello\nVersion: 1\n' >hello-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >hello-1.dist-info/WHEEL
touch hello-1.dist-info/RECORD
python -m zipfile -c ../hello-1-py3-none-any.whl * && cd ..
`

func TestBaseTemplate(t *testing.T) {
	t.Parallel()
	sandbox := harness.Start(t, harness.Options{}).Create(t, nil)
	for _, c := range []struct{ name, script, want string }{
		{"Debian 13", `. /etc/os-release; echo $ID $VERSION_ID`, "debian 13\n"},
		{"its own kernel", `sudo dmesg | grep -om1 gVisor`, "gVisor\n"},
		{"sudo", `whoami; sudo -n whoami`, "user\nroot\n"},
		{"a silent login shell", `true`, ""},
		{"a login shell that forks nothing", `bash -lc 'sh -c "echo \$((\$\$ - \$PPID))"; true'`, "1\n"},
		{
			"git identity", `git init -q repo && git -C repo commit -qm first --allow-empty && git -C repo log --format=%s`,
			"first\n",
		},
		{"curl", `echo text >file; curl -sS file://$PWD/file`, "text\n"},
		{"python", `python -c 'import ssl, sqlite3; print(1)'; python3 -c 'print(3)'`, "1\n3\n"},
		{"pip", wheelScript + `pip install -q --no-index hello-*.whl && python -c 'import hello'`, "installed\n"},
		{"Node and npm",
			`mkdir -p app lib; echo '{"name":"lib","version":"1.0.0"}' >lib/package.json; echo 'module.exports = 42' >lib/index.js
			cd app && npm install --silent --offline ../lib && node -p 'require("lib")'`, "42\n"},
		{"a C compiler", `printf '#include <stdio.h>\nint main() { puts("built"); }' | cc -xc - && ./a.out`, "built\n"},
		{
			"GNU tools", `grep --version | grep -om1 'GNU grep'; ls --version | grep -om1 'GNU coreutils'`,
			"GNU grep\nGNU coreutils\n",
		},
		{"a workspace", `echo mine >/workspace/file && cat /workspace/file`, "mine\n"},
		{"its own name", `getent hosts localhost $HOSTNAME | wc -l`, "2\n"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := sandbox.Exec(t, "", c.script); got != (harness.Result{Stdout: c.want}) {
				t.Errorf("want %q and nothing else, got %s", c.want, got)
			}
		})
	}
}
