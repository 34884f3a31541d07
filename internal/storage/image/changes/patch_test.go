//go:build privileged

package changes_test

import (
	"archive/tar"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cubby/internal/storage/image/changes"
	. "cubby/internal/storage/image/imagetest"
	"cubby/internal/storage/image/tree"
)

func TestPatchApplies(t *testing.T) {
	before := []Member{File("edit", "a\nb\nc\n"), File("crlf", "a\r\nb\r\n"), File("gone", "bye\n")}
	after := []Member{
		File("edit", "a\nB\nc"), File("crlf", "a\r\nc\r\n"),
		File("new/two words", "x\n"), File("отчёт", "да\n"), File("line\n+++ break", "y\n"),
	}
	report := compare(t, changes.Request{
		Image: imageOf(t, before...), Current: TarFile(t, append(after, Whiteout("gone"))...), Patch: true,
	})

	dir := t.TempDir()
	for _, member := range before {
		Must(t, os.WriteFile(filepath.Join(dir, member.Name), []byte(member.Content), 0o600))
	}
	apply := exec.CommandContext(t.Context(), "git", "apply", "-")
	apply.Dir, apply.Stdin = dir, strings.NewReader(report.Patch)
	apply.Env = []string{"GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
	if output, err := apply.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s\n%s", err, output, report.Patch)
	}
	want := "crlf=a\r\nc\r\n edit=a\nB\nc line\n+++ break=y\n new/ new/two words=x\n отчёт=да\n"
	archive, err := os.Create(filepath.Join(t.TempDir(), "patched.tar"))
	Must(t, err)
	defer archive.Close()
	writer, patched := tar.NewWriter(archive), tree.New(tree.Dir(0o755))
	Must(t, errors.Join(writer.AddFS(os.DirFS(dir)), writer.Close(), patched.AddUpper(t.Context(), archive)))
	if got := List(t, patched); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
