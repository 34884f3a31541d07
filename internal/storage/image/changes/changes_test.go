package changes_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"cubby/internal/storage/image"
	"cubby/internal/storage/image/changes"
	. "cubby/internal/storage/image/imagetest"
)

var original = []Member{
	File("etc/hosts", "hosts"), File("etc/motd", "hello\n"), Symlink("lib", "usr/lib"),
	File("src/a", "one\n"), File("src/sub/b", "two\n"), File("src2/c", "three\n"),
}

func imageOf(t *testing.T, members ...Member) string {
	store, err := image.Open(t.TempDir())
	Must(t, err)
	edited := store.New()
	defer edited.Close()
	Must(t, edited.AddTar(t.Context(), bytes.NewReader(Tar(t, members...))))
	digest, err := edited.Commit(t.Context())
	Must(t, err)
	return store.Path(digest)
}

func compare(t *testing.T, request changes.Request) changes.Report {
	report, err := changes.Compare(t.Context(), request)
	Must(t, err)
	return report
}

func TestListing(t *testing.T) {
	root := imageOf(t, original...)
	for name, c := range map[string]struct {
		baseline, current []Member
		prefix, want      string
	}{
		"nothing":                  {current: []Member{Dir(".")}},
		"copied up but the same":   {current: []Member{Dir("./etc"), File("./etc/motd", "hello\n"), Symlink("./lib", "usr/lib")}},
		"a folder gains a child":   {current: []Member{Dir("./etc"), File("./etc/new", "x")}, want: "added file /etc/new 1"},
		"same size, other content": {current: []Member{File("./etc/motd", "jello\n")}, want: "changed file /etc/motd 6"},
		"permissions": {
			current: []Member{Dir("./etc").WithMode(0o700), File("./etc/motd", "hello\n").WithMode(0o755)},
			want:    "changed directory /etc 0, changed file /etc/motd 6",
		},
		"a link's target": {current: []Member{Symlink("./lib", "x")}, want: "changed symlink /lib 1"},
		"a removed folder": {
			current: []Member{Whiteout("./src")},
			want:    "removed directory /src 0, removed file /src/a 4, removed directory /src/sub 0, removed file /src/sub/b 4",
		},
		"a folder made anew": {
			current: []Member{Opaque("./src"), File("./src/a", "one\n")},
			want:    "removed directory /src/sub 0, removed file /src/sub/b 4",
		},
		"a folder becomes a file": {current: []Member{File("./src2", "x")}, want: "changed file /src2 1, removed file /src2/c 6"},
		"what the host put there": {current: []Member{File("./etc/hosts", "x"), File("./.cubby/agent", ""), Dir("./proc")}},
		"a prefix is a whole name": {
			current: []Member{File("./src/a", "x"), File("./src2/c", "x")}, prefix: "src/", want: "changed file /src/a 1",
		},
		"a prefix in a removed folder": {current: []Member{Whiteout("./src")}, prefix: "/src/sub/b",
			want: "removed file /src/sub/b 4"},
		"since a snapshot": {
			baseline: []Member{File("./kept", "k"), File("./gone", "g"), File("./etc/motd", "edited"), Whiteout("./lib")},
			current:  []Member{File("./kept", "k"), File("./new", "n")},
			want:     "changed file /etc/motd 6, removed file /gone 1, added symlink /lib 7, added file /new 1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			request := changes.Request{Image: root, Current: TarFile(t, c.current...), Prefix: c.prefix}
			if c.baseline != nil {
				request.Baseline = TarFile(t, c.baseline...)
			}
			report := compare(t, request)
			var got []string
			for _, change := range report.Changes {
				got = append(got, fmt.Sprint(change.Kind, " ", change.Type, " ", change.Path, " ", change.Size))
			}
			if strings.Join(got, ", ") != c.want || report.Truncated || report.Patch != "" {
				t.Errorf("got %+v\nwant %s", report, c.want)
			}
		})
	}
}

func TestPatchOnlyNamesBinaryAndLargeFiles(t *testing.T) {
	report := compare(t, changes.Request{Image: imageOf(t, original...), Patch: true, Current: TarFile(t,
		File("big", strings.Repeat("x", changes.MaxPatchFileBytes+1)),
		File("etc/motd", "\x00"), File("latin1", "caf\xe9"), File("src/a", "one\n").WithMode(0o755),
	)})
	want := "Large files /dev/null and b/big differ\nBinary files a/etc/motd and b/etc/motd differ\n" +
		"Binary files /dev/null and b/latin1 differ\n"
	if report.Patch != want || report.Truncated {
		t.Errorf("got %+v", report)
	}
}

func TestTotalsAreBounded(t *testing.T) {
	copies := func(content string, count int) changes.Report {
		members := []Member{File("0", content)}
		for i := 1; i < count; i++ {
			members = append(members, Link(fmt.Sprint(i), "0"))
		}
		report := compare(t, changes.Request{Image: imageOf(t), Current: TarFile(t, members...), Patch: true})
		if !report.Truncated {
			t.Errorf("%d files of %d bytes were not cut short", count, len(content))
		}
		return report
	}
	if got := len(copies("", changes.MaxChanges+1).Changes); got != changes.MaxChanges {
		t.Errorf("listed %d changes", got)
	}
	report := copies(strings.Repeat("x", changes.MaxPatchFileBytes-1)+"\n", 20)
	if len(report.Changes) != 20 || len(report.Patch) > changes.MaxPatchBytes || !strings.HasSuffix(report.Patch, "x\n") {
		t.Errorf("%d changes, and a patch of %d bytes", len(report.Changes), len(report.Patch))
	}
	copies(strings.Repeat("\x00", changes.MaxPatchFileBytes), changes.MaxPatchInput/changes.MaxPatchFileBytes+1)
}
