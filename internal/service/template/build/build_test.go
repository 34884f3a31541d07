package build

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"cubby/internal/service/template/base"
	. "cubby/internal/storage/image/imagetest"
	"cubby/internal/storage/image/tree"
)

func treeOf(t *testing.T, members ...Member) *tree.Tree {
	file, err := os.Open(TarFile(t, members...))
	Must(t, err)
	t.Cleanup(func() { file.Close() })
	files := tree.New(tree.Dir(0o755))
	Must(t, files.AddUpper(t.Context(), file))
	return files
}

func TestCopy(t *testing.T) {
	for _, each := range []struct{ source, destination, want string }{
		{"src/a.py", "/new/name", "new/name=a"},
		{"src/a.py", "/new/", "new/a.py=a"},
		{"./src/a.py", "/app", "app/a.py=a"},
		{`src\a.py`, "/app", "app/a.py=a"},
		{"src", "/app", "app/a.py=a app/old=old app/sub/ app/sub/b.py=b"},
		{"src/**/*.py", "/alias", "app/a.py=a app/old=old app/sub/ app/sub/b.py=b"},
		{"[id].js", "/app", "app/[id].js=id"},
		{"link", "/app", "app/link->/etc/passwd"},
		{"../../escape", "/app", "app/escape=inside"},
		{"missing", "/app", `no "missing"`},
		{"src", "/app/old/deeper", "/app/old is a file"},
		{".", "/", "would replace a directory"},
	} {
		into := treeOf(t, File("app/old", "old"), Symlink("alias", "app"))
		uploaded := treeOf(t, File("src/a.py", "a"), File("src/sub/b.py", "b"), File("[id].js", "id"), File("app", ""),
			Symlink("link", "/etc/passwd"), File("../../escape", "inside"))
		err := copier{into: into}.copy(uploaded, each.source, strings.TrimSuffix(each.destination, "/"),
			strings.HasSuffix(each.destination, "/"))
		if got := fmt.Sprint(err, " ", List(t, into)); !strings.Contains(got, each.want) {
			t.Errorf("%s to %s: got %s, want %s", each.source, each.destination, got, each.want)
		}
	}
}

func TestCopyOwnsOnlyWhatItAdds(t *testing.T) {
	into := treeOf(t, Dir("usr"))
	c := copier{into: into, owner: base.Owner{UID: 7, GID: 8}, mode: 0o640, setMode: true}
	Must(t, c.copy(treeOf(t, File("usr/new/file", "")), ".", "/", false))
	for name, want := range map[string]string{"/": "0:0 755", "usr": "0:0 755", "usr/new": "7:8 750", "usr/new/file": "7:8 640"} {
		if node := into.Find(name); fmt.Sprintf("%d:%d %o", node.UID, node.GID, node.Mode&fs.ModePerm) != want {
			t.Errorf("%s: got %+v, want %s", name, node, want)
		}
	}
}

func TestExpand(t *testing.T) {
	b := &builder{env: map[string]string{"A": "a", "NESTED": "$A", "LARGE": strings.Repeat("x", 100_000)}}
	for text, want := range map[string]string{
		"$A/${A}b $UNSET.": "a/ab .", `\$A $(id) $$ $1 "C:\x"`: `$A $(id) $$ $1 "C:\x"`, "$NESTED": "$A",
		"${UNSET:-${A}b} ${A:-no} ${A:+:$A} ${UNSET:+no}.": "ab a :a .",
	} {
		if got, err := b.expand(t.Context(), text); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
	if _, err := b.expand(t.Context(), strings.Repeat("$LARGE", 10_000)); err == nil {
		t.Error("a value of a gigabyte was accepted")
	}
}

func TestStepsKeepSecretsOutOfLogs(t *testing.T) {
	got := fmt.Sprint(Env("TOKEN", "secret", "B", "c"), "; ", Run("git clone\n https://me:secret@example.test/x"))
	if want := "ENV TOKEN B; RUN git clone https://***@example.test/x"; got != want {
		t.Errorf("got %s", got)
	}
}

func FuzzOutput(f *testing.F) {
	f.Add("one\r\n\x1b[31mred\x1b[0m\x07\n10%\r20%\rlast", 3)
	f.Add(strings.Repeat("é", 3000)+strings.Repeat("\nx", 50), 1000)
	f.Fuzz(func(t *testing.T, text string, cut int) {
		linesOf := func(pieces ...string) (lines []string) {
			output := &output{log: func(line Line) { lines = append(lines, line.Text) }}
			for _, piece := range pieces {
				_, _ = io.WriteString(output, piece)
			}
			if tail := output.end(); len(tail) != min(len(lines), tailLines) {
				t.Errorf("the tail has %d of %d lines", len(tail), len(lines))
			}
			return lines
		}
		cut = min(max(cut, 0), len(text))
		whole := linesOf(text)
		if split := linesOf(text[:cut], text[cut:]); !reflect.DeepEqual(split, whole) {
			t.Errorf("got %q in pieces and %q whole", split, whole)
		}
		for _, line := range whole {
			if !utf8.ValidString(line) || strings.ContainsAny(line, "\x00\x1b\r\n") || len(line) > 3*maxLineBytes {
				t.Errorf("got the line %q", line)
			}
		}
	})
}
