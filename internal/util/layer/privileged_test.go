//go:build privileged

package layer

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

func folder(name string) entry {
	return entry{Header: tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o755}}
}

func TestLayerReplacesWhatIsThere(t *testing.T) {
	root := t.TempDir()
	base := archive(t, folder("gone/"), file("gone/x", ""), file("also-gone", ""), folder("merged/"), file("merged/kept", ""),
		folder("opaque/"), file("opaque/hidden", ""), folder("was-folder/"), file("was-folder/x", ""),
		entry{Header: tar.Header{Name: "was-link", Typeflag: tar.TypeSymlink, Linkname: "merged"}})
	opaque := folder("./opaque/")
	opaque.PAXRecords = map[string]string{"SCHILY.xattr.trusted.overlay.opaque": "y"}
	program := file("./was-folder", "program")
	program.Mode, program.Uid, program.PAXRecords = 0o4755, 7, map[string]string{"SCHILY.xattr.user.note": "kept"}
	sparse := strings.Repeat("\x00", 3<<20) + "x" + strings.Repeat("\x00", 1<<20)
	upper := archive(t, folder("./"), folder("./merged/"), file("./merged/sparse", sparse), opaque, program,
		folder("./was-link/"), file("./was-link/new", ""), folder("./proc/"), file("./proc/x", ""), folder("./.cubby/"),
		entry{Header: tar.Header{Name: "./gone", Typeflag: tar.TypeChar}},
		entry{Header: tar.Header{Name: "./also-gone", Typeflag: tar.TypeLink, Linkname: "./gone"}},
		entry{Header: tar.Header{Name: "./fifo", Typeflag: tar.TypeFifo, Mode: 0o600}},
		entry{Header: tar.Header{Name: "./hard", Typeflag: tar.TypeLink, Linkname: "./was-folder"}})
	check(t, Apply(root, bytes.NewReader(base)), Apply(root, bytes.NewReader(upper)))

	var got []string
	check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		got = append(got, fmt.Sprint(strings.TrimPrefix(path, root), " ", info.Mode(), " ", info.ModTime().Unix()))
		return err
	}))
	want := []string{
		" drwxr-xr-x 1000", "/fifo prw------- 1000", "/hard urwxr-xr-x 1000", "/merged drwxr-xr-x 1000",
		"/merged/kept -rw-r--r-- 1000", "/merged/sparse -rw-r--r-- 1000", "/opaque drwxr-xr-x 1000",
		"/was-folder urwxr-xr-x 1000", "/was-link drwxr-xr-x 1000", "/was-link/new -rw-r--r-- 1000",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	var hard, holes unix.Stat_t
	note := make([]byte, 4)
	_, noteErr := unix.Getxattr(root+"/hard", "user.note", note)
	content, err := os.ReadFile(root + "/merged/sparse")
	check(t, noteErr, err, unix.Stat(root+"/hard", &hard), unix.Stat(root+"/merged/sparse", &holes))
	if hard.Nlink != 2 || hard.Uid != 7 || string(note) != "kept" {
		t.Errorf("the hard link is %+v with the note %q", hard, note)
	}
	if string(content) != sparse || holes.Blocks*512 > 1<<20 {
		t.Errorf("the sparse file has %d bytes in %d blocks", len(content), holes.Blocks)
	}
}

// roundTrip archives upper, applies the archive to root, and describes the result.
func roundTrip(t *testing.T, upper, root string) map[string]string {
	t.Helper()
	packed, err := write(t.Context(), t, upper, 1<<30)
	check(t, err)
	check(t, Apply(root, packed))
	return describe(t, root)
}

// describe returns, for each path, everything that a layer must preserve.
func describe(t *testing.T, root string) map[string]string {
	all, firstNames, buffer := map[string]string{}, map[uint64]string{}, make([]byte, attributeBytes)
	check(t, filepath.WalkDir(root, func(path string, found fs.DirEntry, err error) error {
		var stat unix.Stat_t
		check(t, err, unix.Lstat(path, &stat))
		name := strings.TrimPrefix(path, root)
		if firstNames[stat.Ino] == "" {
			firstNames[stat.Ino] = name
		}
		content, _ := os.Readlink(path)
		if found.Type().IsRegular() {
			read, err := os.ReadFile(path)
			check(t, err)
			content = string(read)
		}
		length, err := unix.Llistxattr(path, buffer)
		check(t, err)
		attributes := map[string]string{}
		for attribute := range strings.FieldsFuncSeq(string(buffer[:length]), func(r rune) bool { return r == 0 }) {
			length, err = unix.Lgetxattr(path, attribute, buffer)
			check(t, err)
			attributes[attribute] = string(buffer[:length])
		}
		all[name] = fmt.Sprintf("%o %d:%d %v %d %q %q %q", stat.Mode, stat.Uid, stat.Gid, stat.Mtim, stat.Rdev,
			firstNames[stat.Ino], content, attributes)
		return nil
	}))
	return all
}

// readableByUser7 is an access control list, in the kernel's form.
const readableByUser7 = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\x07\x00\x00\x00" +
	"\x04\x00\x04\x00\xff\xff\xff\xff" + "\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func growTree(t *testing.T, random *rand.Rand, root string) {
	folders, others := []string{root}, []string{}
	for i := range 30 {
		name := pick(random, "plain", " ", "line\nbreak", "a=b", "日本語", "\xff\xfe", `back\slash`, "..", "-",
			strings.Repeat("long", 60))
		path := filepath.Join(pick(random, folders...), fmt.Sprint(name, i))
		kind := pick(random, "folder", "file", "file", "symlink", "node", "link")
		switch {
		case kind == "folder":
			check(t, os.Mkdir(path, 0o700))
		case kind == "symlink":
			check(t, os.Symlink(pick(random, "/etc/passwd", "../..", name), path))
		case kind == "node":
			check(t, unix.Mknod(path, pick[uint32](random, unix.S_IFIFO, unix.S_IFCHR, unix.S_IFBLK), int(unix.Mkdev(240, 300))))
		case kind == "link" && len(others) > 0:
			check(t, os.Link(pick(random, others...), path))
			continue
		default:
			check(t, os.WriteFile(path, []byte(pick(random, "", name, strings.Repeat("\x00", holeSize)+name)), 0o600))
		}
		check(t, os.Lchown(path, pick(random, 0, 1000, 1<<30), pick(random, 0, 65535)))
		if kind != "symlink" {
			check(t, unix.Chmod(path, random.Uint32N(0o10000)))
		}
		if kind == "folder" || kind == "file" {
			attribute := pick(random, [2]string{"user.empty", ""}, [2]string{"user.binary", "\x00\n\xff="},
				[2]string{"user.a=b%3D", "\x00c"},
				[2]string{"user.%3D \xff", "d"}, [2]string{aclAttribute + "access", readableByUser7})
			check(t, unix.Setxattr(path, attribute[0], []byte(attribute[1]), 0))
		}
		// The last is past what a count of nanoseconds can hold.
		when := unix.Timespec{Sec: pick[int64](random, 0, -1000, 1_700_000_000, 10_000_000_000), Nsec: random.Int64N(1e9)}
		check(t, unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW))
		if kind == "folder" {
			folders = append(folders, path)
		} else {
			others = append(others, path)
		}
	}
}

func TestAnyTreeSurvivesWriteAndApply(t *testing.T) {
	for seed := range uint64(30) {
		upper := t.TempDir()
		growTree(t, rand.New(rand.NewPCG(seed, 0)), upper)
		if diff := cmp.Diff(describe(t, upper), roundTrip(t, upper, t.TempDir())); diff != "" {
			t.Fatalf("seed %d: %.3000s", seed, diff)
		}
	}
}

func TestWhatAnOverlayHidesIsRemoved(t *testing.T) {
	upper, root := t.TempDir(), t.TempDir()
	check(t, Apply(root, bytes.NewReader(archive(t, file("gone", ""), folder("tree/"), file("tree/x", ""),
		folder("opaque/"), file("opaque/x", ""), folder("merged/"), file("merged/x", "")))))
	// Linux makes all its whiteouts hard links to one inode.
	check(t, unix.Mknod(upper+"/gone", unix.S_IFCHR, 0), os.Link(upper+"/gone", upper+"/tree"),
		os.Mkdir(upper+"/opaque", 0o755), unix.Setxattr(upper+"/opaque", overlayAttribute+"opaque", []byte("y"), 0),
		os.Mkdir(upper+"/merged", 0o755), unix.Setxattr(upper+"/merged", overlayAttribute+"impure", []byte("y"), 0))
	got := roundTrip(t, upper, root)
	if len(got) != 4 || got["/opaque"] == "" || got["/merged/x"] == "" || strings.Contains(fmt.Sprint(got), overlayAttribute) {
		t.Errorf("got %q", got)
	}
}
