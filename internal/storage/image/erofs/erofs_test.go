package erofs_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	disk "gvisor.dev/gvisor/pkg/erofs"
	"pgregory.net/rapid"

	"cubby/internal/storage/image/erofs"
	. "cubby/internal/storage/image/imagetest"
	"cubby/internal/storage/image/tree"
)

// roundTrip checks that gVisor finds every node of files, by name, in its image.
func roundTrip(t testing.TB, path string, files *tree.Tree) error {
	var first, second bytes.Buffer
	Must(t, erofs.Write(t.Context(), &first, files))
	Must(t, os.WriteFile(path, first.Bytes(), 0o600))
	file, err := os.Open(path)
	Must(t, err)
	mapped, err := disk.OpenImage(file)
	Must(t, err)
	defer mapped.Close()

	c := checker{mapped: mapped, nids: map[*tree.Node]uint64{}, names: map[uint64]uint32{}}
	if err := c.check(files.Root, mapped.RootNid(), mapped.RootNid()); err != nil {
		return err
	}
	for nid, names := range c.names {
		if inode, _ := mapped.Inode(nid); inode.Nlink() != names {
			return fmt.Errorf("an inode with %d names counts %d links", names, inode.Nlink())
		}
	}

	read, err := erofs.Read(file)
	Must(t, err)
	Must(t, erofs.Write(t.Context(), &second, read))
	if !bytes.Equal(first.Bytes(), second.Bytes()) {
		return errors.New("an image that was read and written again differs")
	}
	return nil
}

type checker struct {
	mapped *disk.Image
	nids   map[*tree.Node]uint64
	names  map[uint64]uint32
}

func (c checker) check(node *tree.Node, nid, parent uint64) error {
	if known, ok := c.nids[node]; ok && known != nid {
		return errors.New("hard links have different inodes")
	}
	c.nids[node] = nid
	inode, err := c.mapped.Inode(nid)
	if err != nil {
		return err
	}
	special := map[fs.FileMode]uint16{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000}
	mode := uint16(node.Mode.Perm())
	for flag, bit := range special {
		if node.Mode&flag != 0 {
			mode |= bit
		}
	}
	got := fmt.Sprint(inode.Mode()&0o7777, inode.UID(), inode.GID(), inode.Mtime(), inode.MtimeNsec(), inode.IsDir(),
		inode.IsRegular(), inode.IsSymlink())
	want := fmt.Sprint(mode, node.UID, node.GID, max(node.ModTime.Unix(), 0), node.ModTime.Nanosecond(), node.IsDir(),
		node.IsRegular(), node.IsSymlink())
	if got != want {
		return fmt.Errorf("got %s, want %s", got, want)
	}
	switch {
	case node.IsSymlink():
		if target, err := inode.Readlink(); err != nil || target != node.Target {
			return fmt.Errorf("link to %q: %w", target, err)
		}
	case node.IsRegular():
		offset, err := inode.DataOffset()
		if err != nil || offset%4096 != 0 {
			return fmt.Errorf("data at %d cannot be mapped: %w", offset, err)
		}
		content, _ := io.ReadAll(node.Reader())
		if stored, err := c.mapped.BytesAt(offset, inode.Size()); err != nil || !bytes.Equal(stored, content) {
			return fmt.Errorf("the content differs: %w", err)
		}
	case node.IsDir():
		for name, want := range map[string]uint64{".": nid, "..": parent} {
			if got, err := inode.Lookup(name); err != nil || got != want {
				return fmt.Errorf("%s leads to %d: %w", name, got, err)
			}
			c.names[want]++
		}
		for name, child := range node.Children {
			childNid, err := inode.Lookup(name)
			if err == nil {
				c.names[childNid]++
				err = c.check(child, childNid, nid)
			}
			if err != nil {
				return fmt.Errorf("%q: %w", name, err)
			}
		}
	}
	return nil
}

func TestGVisorReadsAnyTree(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		Must(t, flag.Set("rapid.seed", "1"))
	}
	path := filepath.Join(t.TempDir(), "image")
	sizes := rapid.SampledFrom([]int{1, 2, 100, 4031, 4032, 4033, 4095})
	names := rapid.OneOf(rapid.StringMatching(`[ !+.a-cя]{1,3}[-a]`), rapid.StringMatching(`[a-z]{250,255}`))
	rapid.Check(t, func(rt *rapid.T) {
		root := tree.Dir(0o755)
		folders, linkable := []*tree.Node{root}, []*tree.Node{tree.File(0o644, nil)}
		for i := range rapid.IntRange(0, 120).Draw(rt, "count") {
			perm := fs.FileMode(rapid.Uint32().Draw(rt, "mode")) & (fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky)
			parent := rapid.SampledFrom(folders).Draw(rt, "parent")
			var node *tree.Node
			switch rapid.IntRange(0, 4).Draw(rt, "type") {
			case 0:
				node = tree.File(perm, bytes.Repeat([]byte{byte(i)},
					sizes.Draw(rt, "size")+rapid.SampledFrom([]int{-1, 1, 4097}).Draw(rt, "more")))
			case 1:
				node = symlink(strings.Repeat("t", sizes.Draw(rt, "size")))
			case 2:
				node = &tree.Node{Mode: fs.ModeNamedPipe | perm}
			case 3:
				node = rapid.SampledFrom(linkable).Draw(rt, "target")
			default:
				node = tree.Dir(perm)
				folders = append(folders, node)
			}
			if !node.IsDir() {
				linkable = append(linkable, node)
			}
			node.UID, node.GID = rapid.Uint32().Draw(rt, "uid"), rapid.Uint32().Draw(rt, "gid")
			node.ModTime = time.Unix(0, rapid.Int64().Draw(rt, "time"))
			parent.Children[names.Draw(rt, "name")] = node
		}
		if err := roundTrip(t, path, tree.New(root)); err != nil {
			rt.Fatal(err)
		}
	})
}

func TestFoldersAroundABlockBoundary(t *testing.T) {
	path := filepath.Join(t.TempDir(), "image")
	for last := 1; last <= 255; last++ {
		root := tree.Dir(0o755)
		for i := range 15 {
			root.Children[fmt.Sprintf("%0250d", i)] = symlink("x")
		}
		root.Children[strings.Repeat("z", last)] = tree.File(0o644, []byte("x"))
		Must(t, roundTrip(t, path, tree.New(root)))
	}
}

type fullDisk struct{ room int }

func (d *fullDisk) Write(p []byte) (int, error) {
	d.room -= len(p)
	if d.room < 0 {
		return 0, syscall.ENOSPC
	}
	return len(p), nil
}

func TestAFullDiskIsReported(t *testing.T) {
	root := tree.Dir(0o755)
	for i := range 1000 {
		root.Children[fmt.Sprint(i)] = symlink(strings.Repeat("x", 3000))
	}
	root.Children["file"] = tree.File(0o644, make([]byte, 3<<20))
	for room := 0; room < 7<<20; room += 1 << 20 {
		if err := erofs.Write(t.Context(), &fullDisk{room}, tree.New(root)); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("with room for %d bytes: %v", room, err)
		}
	}
}

// Whatever archive is accepted must give an image that gVisor can read.
func FuzzArchiveToImage(f *testing.F) {
	f.Add(Tar(f, Dir("d"), File("d/f", "x"), Link("h", "d/f"), Symlink("l", "d"), File("l/.wh.f", ""), Whiteout("h"),
		Opaque("d")))
	f.Add(Tar(f, Symlink("l", "../a/../b"), File("l/__pycache__/m.pyc", "0123456789abcdef"), File("b/m.py", "")))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, archive []byte) {
		Must(t, os.WriteFile(filepath.Join(dir, "layer"), archive, 0o600))
		layer, err := os.OpenFile(filepath.Join(dir, "layer"), os.O_RDWR, 0)
		Must(t, err)
		defer func() { Must(t, layer.Close()) }()
		files := tree.New(tree.Dir(0o755))
		if files.AddUpper(t.Context(), layer) == nil && files.AddOCILayer(t.Context(), bytes.NewReader(archive), layer) == nil {
			Must(t, roundTrip(t, filepath.Join(dir, "image"), files))
		}
	})
}

func symlink(target string) *tree.Node {
	return &tree.Node{Mode: fs.ModeSymlink | fs.ModePerm, ModTime: time.Unix(0, 0), Target: target}
}
