package cli

import (
	"io"
	"os"
	"strings"
	"testing"
	"unicode"

	"github.com/creack/pty"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
)

func TestCLIFiles(t *testing.T) {
	server := harness.Start(t, harness.Options{})
	id := users.NewCLI(t, server).Create()
	run := users.CLICases(t, server)

	run("single files", func(t *testing.T, u *users.CLI) {
		u.Here(`printf '#!/bin/sh\necho ran\n' > 'a &b+%.sh'; chmod +x *.sh`)
		u.OK("sandbox", "files", "put", id, "a &b+%.sh")
		u.OK("sandbox", "files", "put", id, "a &b+%.sh", "new/folder/")
		u.Prints("ran\nran", "sandbox", "exec", id, "-c", "~/a*.sh; ~/new/folder/a*.sh")
		u.OK("sandbox", "files", "get", id, "a &b+%.sh", "back")
		if got := u.Here(`./back | "$CUBBY" sandbox files put ` + id + ` - piped > /dev/null; "$CUBBY" sandbox files get ` +
			id + ` piped -`); got != "ran" {
			t.Errorf("got %q", got)
		}
		u.Exits(1, "nosuch", "sandbox", "files", "get", id, "nosuch")
		u.Exits(1, "nosuch", "sandbox", "files", "put", id, "nosuch")
	})

	run("a folder's round trip", func(t *testing.T, u *users.CLI) {
		u.Here(`mkdir -p tree/{empty,a/b}; cd tree; head -c 3000000 /dev/urandom > a/b/data; touch run; chmod +x run
			ln -s ../../run a/b/up; ln -s a to-folder; ln -s nowhere dangling
			touch -- -rf $'new\nline' $'\xff' '$(id)' 'back\slash' отчёт $(printf %0255d 0)`)
		u.Mentions("/workspace/tree: 12 files", "sandbox", "files", "put", id, "tree", "/workspace")
		u.OK("sandbox", "files", "get", id, "/workspace/tree", "back")
		u.OK("sandbox", "files", "get", id, "/workspace/tree/.", "back")
		u.Here(`list() (cd $1; find . -printf '%p %y %m %l\n' | sort); diff -r --no-dereference tree back; ` +
			`diff <(list tree) <(list back)`)
		u.Exits(1, "Permission denied", "sandbox", "files", "put", id, "tree/.", "/etc")
	})

	run("hostile entries", func(t *testing.T, u *users.CLI) {
		u.Inside(id, `mkdir hostile; cd hostile; touch $'\e]0;title\a' $'a\nb' $'\u009b2J' $'\xff' setuid
			chmod 6755 setuid; ln setuid twin
			ln -s .. up; ln -s /workspace absolute; ln -s . here; ln -s here/.. $'sly\e[2J'; mkfifo pipe`)
		listing := u.OK("sandbox", "files", "ls", id, "hostile") + u.OK("sandbox", "files", "ls", id, "hostile", "--json")
		result := u.Exits(0, `left out "up"`, "sandbox", "files", "get", id, "hostile")
		if shown := listing + result.Stderr; strings.ContainsFunc(strings.ReplaceAll(shown, "\n", ""), unicode.IsControl) ||
			!strings.Contains(listing, `\x1b]0;title\a`) {
			t.Errorf("shown: %q", shown)
		}
		if got := u.Here(`ls -A; find . ! -type d '(' ! -type f -o -perm /7000 ')'; ` +
			`stat -c '%a %h' hostile/twin`); got != "hostile\n./hostile/here\n755 2" {
			t.Errorf("got %q", got)
		}
	})

	run("a failed download keeps the old file", func(t *testing.T, u *users.CLI) {
		u.Inside(id, "mkdir large; head -c 8000000 /dev/zero > large/data")
		u.Here("printf old > data")
		u.Exits(1, "--max-size", "sandbox", "files", "get", id, "large/data", "--max-size", "1M")
		u.Exits(1, "--max-size", "sandbox", "files", "get", id, "large/.", "--max-size", "1M")
		u.ThroughFlakyLink(2_000_000)
		u.Exits(1, "broke off", "sandbox", "files", "get", id, "large/data")
		u.Holds("data", "old")
		if got := u.Here("ls -A"); got != "data" {
			t.Errorf("left behind: %q", got)
		}
	})

	run("progress on a terminal, and Ctrl-C", func(t *testing.T, u *users.CLI) {
		display, tty, err := pty.Open()
		u.Must(err)
		defer display.Close()
		defer tty.Close()
		u.Must(pty.Setsize(display, &pty.Winsize{Rows: 30, Cols: 100}))
		p := &users.Process{Cmd: u.Command("sandbox", "files", "put", id, "-", "slow"), T: t}
		p.Stderr = tty
		input, err := p.StdinPipe()
		u.Must(err)
		u.Must(p.Start())
		go func() { _, _ = io.Copy(&p.ErrOut, display) }()
		_, err = input.Write(make([]byte, 2<<20))
		u.Must(err)
		p.ErrOut.Await(t, "2.0 MiB")
		u.Must(p.Process.Signal(os.Interrupt))
		p.Exits(130)
	})
}
