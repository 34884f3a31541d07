package mcp

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestTruncate(t *testing.T) {
	for text, want := range map[string]string{
		"12345678":         "12345678",
		"123456789":        "1234\n[... 1 of 9 bytes omitted ...]\n6789",
		"€€€€":             "€\n[... 6 of 12 bytes omitted ...]\n€",
		"a\xffcdefgh\xffj": "a\uFFFDcd\n[... 2 of 10 bytes omitted ...]\ngh\uFFFDj",
	} {
		if got := truncate(text, 8); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestLinesAreJoinedAcrossPieces(t *testing.T) {
	got := ""
	splitter := lines{each: func(line []byte, offset int64) error {
		got += fmt.Sprintf("%d:%s;", offset, line)
		return nil
	}}
	offset := 0
	for _, piece := range []string{"on", "e\r", "\n\ntw", "o"} {
		_ = splitter.add([]byte(piece), int64(offset))
		offset += len(piece)
	}
	_ = splitter.flush()
	if got != "0:one;5:;6:two;" {
		t.Errorf("got %q", got)
	}
}

func TestExcerptKeepsTheMatch(t *testing.T) {
	filler := strings.Repeat("€", maxLineBytes)
	got := excerpt([]byte(filler+"needle"+filler), regexp.MustCompile("needle"))
	if strings.ReplaceAll(got, "€", "") != "needle [part of a longer line]" || len(got) > 2*maxLineBytes {
		t.Errorf("got %q", got)
	}
}

func TestParseGitStatus(t *testing.T) {
	status := parseStatus(strings.Join([]string{
		"# branch.head main", "# branch.upstream origin/main", "# branch.ab +1 -2",
		"1 .M N... 100644 100644 100644 a a with space.txt",
		"2 R. N... 100644 100644 100644 a a R100 new", "old",
		"u UU N... 100644 100644 100644 100644 a b c both",
		"? extra", "",
	}, "\x00"))
	got := fmt.Sprintf("%s %s +%d -%d", status.CurrentBranch, status.Upstream, status.Ahead, status.Behind)
	for _, file := range status.FileStatus {
		got += fmt.Sprintf(", %s %s<%s", file.Status, file.Name, file.RenamedFrom)
	}
	const want = "main origin/main +1 -2, modified with space.txt<, renamed new<old, conflict both<, untracked extra<"
	if got != want || status.IsClean || !status.HasConflicts {
		t.Errorf("got %s: %+v", got, status)
	}
}
