package transfer

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func file(name string, mode int64) tar.Header {
	return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: 1000}
}

func link(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

func archiveOf(t rapid.TB, headers ...tar.Header) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, header := range headers {
		if err := archive.WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
		_, _ = archive.Write(make([]byte, header.Size))
	}
	archive.Close()
	return out.Bytes()
}

func unpackInto(t rapid.TB, dir string, archive []byte, maxBytes int64) (Report, error) {
	root, err := openDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	m := &meter{}
	err = unpack(bytes.NewReader(archive), root, maxBytes, m)
	return m.Report, err
}

// checkContained fails unless outer holds only the directory "in", whose entries are tame.
func checkContained(t rapid.TB, outer string) {
	outer, _ = filepath.EvalSymlinks(outer)
	if entries, _ := os.ReadDir(outer); len(entries) != 1 {
		t.Fatalf("written outside the directory: %v", entries)
	}
	in := filepath.Join(outer, "in")
	err := walk(in, func(name string, info fs.FileInfo) error {
		if info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0 || strings.HasPrefix(info.Name(), ".cubby-") {
			t.Fatalf("%s is there, as %v", name, info.Mode())
		}
		if place, err := filepath.EvalSymlinks(filepath.Join(in, name)); err == nil && !strings.HasPrefix(place+"/", in+"/") {
			t.Fatalf("%s leads to %s", name, place)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestUnpackRefusesEscapes(t *testing.T) {
	for name, test := range map[string]struct {
		headers []tar.Header
		failure string
		skipped int
	}{
		"climbing name":       {[]tar.Header{file("../x", 0o644)}, "outside the directory", 0},
		"file through a link": {[]tar.Header{link("a", "."), file("a/x", 0o644)}, "in the way", 0},
		"link through a link": {[]tar.Header{link("a", "."), link("a/b", "..")}, "in the way", 0},
		"links out":           {[]tar.Header{link("a", "/"), link("b", ".."), link("c/d", "../..")}, "", 3},
		"link undoing a link": {[]tar.Header{link("a", "."), link("b", "a/..")}, "", 1},
		"hard link to a link": {[]tar.Header{link("a/b", ".."), {Typeflag: tar.TypeLink, Name: "c", Linkname: "a/b"}}, "", 1},
		"device and setuid":   {[]tar.Header{{Typeflag: tar.TypeChar, Name: "a"}, file("b", 0o7755)}, "", 1},
		"beyond the limit":    {[]tar.Header{file("a", 0o644), file("b", 0o644), file("c", 0o644)}, ErrTooLarge.Error(), 0},
	} {
		t.Run(name, func(t *testing.T) {
			outer := t.TempDir()
			report, err := unpackInto(t, outer+"/in", archiveOf(t, test.headers...), 2500)
			if (err == nil) != (test.failure == "") || (err != nil && !strings.Contains(err.Error(), test.failure)) {
				t.Errorf("got %v, want %q", err, test.failure)
			}
			if len(report.Skipped) != test.skipped {
				t.Errorf("skipped %v, want %d", report.Skipped, test.skipped)
			}
			checkContained(t, outer)
		})
	}
}

func TestNoArchiveLeadsOutside(t *testing.T) {
	pathOf := func(steps ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(steps), 1, 3), func(s []string) string { return strings.Join(s, "/") })
	}
	types := []byte{tar.TypeSymlink, tar.TypeSymlink, tar.TypeLink, tar.TypeDir, tar.TypeReg}
	scratch := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		outer, _ := os.MkdirTemp(scratch, "")
		// One archive for each entry, so that an error does not end the sequence.
		for range 20 {
			header := tar.Header{
				Typeflag: rapid.SampledFrom(types).Draw(t, "type"),
				Name:     pathOf("a", "b", "c", ".", "..").Draw(t, "name"),
				Linkname: pathOf("..", ".", "a", "b").Draw(t, "target"),
				Mode:     0o7777,
			}
			_, _ = unpackInto(t, outer+"/in", archiveOf(t, header), 0)
			checkContained(t, outer)
		}
	})
}

func TestOnlyACompleteFileReplacesALocalOne(t *testing.T) {
	outer := t.TempDir()
	path := outer + "/in/report"
	if err := errors.Join(os.Mkdir(outer+"/in", 0o755), os.WriteFile(path, []byte("old"), 0o600)); err != nil {
		t.Fatal(err)
	}
	archive := archiveOf(t, file("report", 0o644))
	if _, err := unpackInto(t, outer+"/in", archive[:1000], 1<<20); err == nil {
		t.Error("half an archive was accepted")
	}
	if content, _ := os.ReadFile(path); string(content) != "old" {
		t.Errorf("the old file now holds %q", content)
	}
	checkContained(t, outer)

	if _, err := unpackInto(t, outer+"/in", archive, 1<<20); err != nil {
		t.Fatal(err)
	}
	if info, _ := os.Stat(path); info.Size() != 1000 || info.Mode() != 0o600 {
		t.Errorf("got %d bytes with mode %v, want the new content, still private", info.Size(), info.Mode())
	}
}
