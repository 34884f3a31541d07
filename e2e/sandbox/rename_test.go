package sandbox

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
)

func TestRenamesInAStickyFolder(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0", "--pause-linger=0s"}})
	sb := s.Create(t, nil)
	for name, script := range harness.InOrder(map[string]string{
		"mv":     `echo c >c; touch a; mv a b; mv c a; cat a`,
		"sed":    `echo a >log; sed -i~ s/a/b/ log; sed -i~ s/b/c/ log; cat log`,
		"rename": `echo c >c; touch a; perl -e 'rename "a", "b" and rename "c", "a" or die $!'; cat a`,
		"renameat": `echo c >c; touch a; python3 -c 'import os; d = os.open(".", 0); os.rename("a", "b"); ` +
			`os.rename("c", "a", src_dir_fd=d, dst_dir_fd=d)'; cat a`,
		"renameat2": `echo c >c; touch a; mv a b; perl -e '@n = qw(c a); syscall(` + strconv.Itoa(unix.SYS_RENAMEAT2) +
			`, -100, $n[0], -100, $n[1], 1) and die $!'; cat a`,
	}) {
		t.Run(name, func(t *testing.T) { harness.WantOutput(t, sb, "set -e; cd /tmp; rm -f a b c; "+script, "c") })
	}

	t.Run("after a resume", func(t *testing.T) {
		sb.Run(t, "cd /tmp; echo kept >new; touch old; mv old older")
		harness.Pause(t, s, sb)
		harness.WantOutput(t, s.Connect(t, sb.ID), "cd /tmp; mv new old; cat old", "kept")
	})

	// Root keeps putting its own file at the name that the user tries to move onto a
	// whiteout, while the user and a third keep taking the whiteouts from each other.
	t.Run("the files of others stay", func(t *testing.T) {
		got := sb.Exec(t, "root", `cd /tmp; touch roots; perl -e '
			sub as { my ($uid, $work) = @_; return if fork; $> = $uid; $work->() for 1 .. 1500; exit }
			sub rotate { my $n = shift; open F, ">$n.new"; rename "$n.new", $n or die "$n: $!";
				rename $n, "$n.old" or die "$n: $!" }
			as 0, sub { link "roots", "bait"; unlink "bait" };
			as 1000, sub { rotate "loot"; rename "bait", "loot" and die "moved"; rename "loot.old", "roots" and die "replaced" };
			as 1001, sub { rotate "third" };
			$failed ||= $? while wait > 0; exit !!$failed'`)
		if got != (harness.Result{}) {
			t.Error(got)
		}
	})

	t.Run("whiteouts do not pile up", func(t *testing.T) {
		times := sb.Run(t, "mkdir quiet; touch quiet/a; mv quiet/a quiet/b; stat -c %y%z quiet")
		sb.Run(t, `sudo mv /usr/bin/yes /usr/bin/no; perl -e 'for (1 .. 9000) { open F, ">draft$_"; `+
			`rename "draft$_", "final" or die $! }'`)
		harness.WantOutput(t, sb, "ls /usr/bin | grep -x -e yes -e no; ls final", "no\nfinal")
		harness.WantOutput(t, sb, "stat -c %y%z quiet", strings.TrimSpace(times))
		s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": false}, nil)
		saved := harness.Run(t, exec.Command("grep", "-rahoE", "draft[0-9]+", filepath.Join(s.DataDir, "snapshots")))
		if left := len(slices.Compact(slices.Sorted(strings.Lines(saved.Stdout)))); left == 0 || left > 4500 {
			t.Errorf("%d whiteouts were saved", left)
		}
	})
}
