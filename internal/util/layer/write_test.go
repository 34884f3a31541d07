package layer

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

func write(ctx context.Context, t *testing.T, dir string, maxBytes int64) (io.Reader, error) {
	upper, err := os.Open(dir)
	check(t, err)
	defer upper.Close()
	var packed bytes.Buffer
	return &packed, Write(ctx, &packed, upper, maxBytes)
}

// carry applies the folder upper onto root, and describes the outcome.
func carry(t *testing.T, upper, root string) map[string]string {
	t.Helper()
	packed, err := write(t.Context(), t, upper, 1<<30)
	check(t, err)
	check(t, Apply(root, packed))
	return describe(t, root)
}

// describe gives all that a layer must keep of each path.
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
		all[name] = fmt.Sprintf("%o %d:%d %v %d %q %q %q", stat.Mode, stat.Uid, stat.Gid, stat.Mtim, stat.Rdev, firstNames[stat.Ino], content, attributes)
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
		name := pick(random, "plain", " ", "line\nbreak", "a=b", "日本語", "\xff\xfe", `back\slash`, "..", "-", strings.Repeat("long", 60))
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
			attribute := pick(random, [2]string{"user.empty", ""}, [2]string{"user.binary", "\x00\n\xff="}, [2]string{"user.a=b%3D", "\x00c"},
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
		if diff := cmp.Diff(describe(t, upper), carry(t, upper, t.TempDir())); diff != "" {
			t.Fatalf("seed %d: %.3000s", seed, diff)
		}
	}
}

func TestWhatAnOverlayHidesIsRemoved(t *testing.T) {
	upper, root := t.TempDir(), t.TempDir()
	check(t, Apply(root, bytes.NewReader(archive(t, file("gone", ""), folder("tree/"), file("tree/x", ""),
		folder("opaque/"), file("opaque/x", ""), folder("merged/"), file("merged/x", "")))))
	// Linux makes its whiteouts as hard links to one.
	check(t, unix.Mknod(upper+"/gone", unix.S_IFCHR, 0), os.Link(upper+"/gone", upper+"/tree"),
		os.Mkdir(upper+"/opaque", 0o755), unix.Setxattr(upper+"/opaque", overlayAttribute+"opaque", []byte("y"), 0),
		os.Mkdir(upper+"/merged", 0o755), unix.Setxattr(upper+"/merged", overlayAttribute+"impure", []byte("y"), 0))
	got := carry(t, upper, root)
	if len(got) != 4 || got["/opaque"] == "" || got["/merged/x"] == "" || strings.Contains(fmt.Sprint(got), overlayAttribute) {
		t.Errorf("got %q", got)
	}
}

func TestWriteLeavesOutSocketsAndMountPoints(t *testing.T) {
	upper := t.TempDir()
	check(t, unix.Mknod(upper+"/socket", unix.S_IFSOCK, 0), os.MkdirAll(upper+"/proc/1", 0o755), os.Mkdir(upper+"/process", 0o755))
	packed, err := write(t.Context(), t, upper, 0)
	check(t, err)
	var names []string
	for entries := tar.NewReader(packed); err == nil; {
		var header *tar.Header
		if header, err = entries.Next(); err == nil {
			names = append(names, header.Name)
		}
	}
	if diff := cmp.Diff([]string{"./", "./process"}, names); diff != "" {
		t.Error(diff)
	}
}

func TestWriteKeepsToItsLimits(t *testing.T) {
	upper := t.TempDir()
	check(t, os.WriteFile(upper+"/a", make([]byte, 600), 0o600), os.Link(upper+"/a", upper+"/b"), os.WriteFile(upper+"/c", nil, 0o600), os.Truncate(upper+"/c", 400))
	if _, err := write(t.Context(), t, upper, 1000); err != nil {
		t.Errorf("at the limit, where a hard link counts once: %v", err)
	}
	if _, err := write(t.Context(), t, upper, 999); err == nil || !strings.Contains(err.Error(), `"/c"`) {
		t.Errorf("past the limit: %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := write(ended, t, upper, 1000); !errors.Is(err, context.Canceled) {
		t.Errorf("once cancelled: %v", err)
	}
	root, err := os.OpenRoot(upper)
	check(t, err)
	check(t, root.MkdirAll(strings.Repeat(strings.Repeat("d", 255)+"/", 16), 0o700), root.Close())
	if _, err := write(t.Context(), t, upper, 1000); err == nil || !strings.Contains(err.Error(), "too long to be restored") {
		t.Errorf("with a path that Apply could not make: %.300v", err)
	}
}

func TestLinksCannotSwellAnArchive(t *testing.T) {
	upper := t.TempDir()
	check(t, os.WriteFile(upper+"/first", nil, 0o600))
	for i := range 2000 {
		check(t, os.Link(upper+"/first", fmt.Sprintf("%s/%0200d", upper, i)))
	}
	if _, err := write(t.Context(), t, upper, 16<<20); err != nil {
		t.Errorf("within the limit: %v", err)
	}
	packed, err := write(t.Context(), t, upper, 4<<20)
	if size := packed.(*bytes.Buffer).Len(); err == nil || !strings.Contains(err.Error(), "names and links") || size > 2<<20 {
		t.Errorf("past the limit, after %d bytes: %v", size, err)
	}
}
