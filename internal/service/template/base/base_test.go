package base

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cubby/internal/storage/image"
	. "cubby/internal/storage/image/imagetest"
)

var bash = []Member{File("usr/bin/bash", "elf").WithMode(0o755), Symlink("bin", "usr/bin")}

func newStore(t *testing.T) *image.Store {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	store, err := image.Open(t.TempDir())
	Must(t, err)
	return store
}

func builderOf(t *testing.T, members ...Member) *image.Builder {
	builder := newStore(t).New()
	t.Cleanup(builder.Close)
	Must(t, builder.AddTar(t.Context(), bytes.NewReader(Tar(t, append(members, bash...)...))))
	return builder
}

func TestBuildFromAnOCIImage(t *testing.T) {
	store := newStore(t)
	config := v1.Config{Env: []string{"PATH=/opt/bin", "A=b"}, User: "app"}
	options := Options{Project: "p", OCIImage: Serve(t, OCI(t, config, bash, []Member{
		File("etc/passwd", "root:x:0:0::/root:/bin/sh\r\nubuntu:x:1000:1000::/home/ubuntu:/bin/sh"),
		File("etc/group", "root:x:0:\n"),
		File("etc/shadow", "root:*:::::::\n").WithMode(0o640),
		File("etc/gitconfig", "\ufeff[user]\n\tname = Theirs\n"),
		File("root/.profile", "export A=1\nmesg n 2> /dev/null || true\n"),
		Symlink("etc/resolv.conf", "/run/resolv.conf"),
		Dir("usr/local/lib/python"), Dir("usr/lib/locale/C.utf8"),
	}), nil)}
	img, err := Build(t.Context(), store, options, func(string) {})
	Must(t, err)
	want := image.Image{
		Digest: img.Digest, Env: map[string]string{"PATH": "/opt/bin", "A": "b", "LANG": "C.UTF-8"}, User: "user",
		Workdir: "/home/user",
	}
	if !reflect.DeepEqual(img, want) {
		t.Errorf("got %+v", img)
	}

	built, err := store.Edit(img.Digest)
	Must(t, err)
	defer built.Close()
	for name, ending := range map[string]string{
		"etc/passwd":          "/home/ubuntu:/bin/sh\nuser:x:1001:1000::/home/user:/bin/bash\n",
		"etc/group":           "root:x:0:\nuser:x:1000:\n",
		"etc/shadow":          "\nuser:*:::::::\n",
		"etc/sudoers.d/cubby": "NOPASSWD: ALL\n",
		"etc/gitconfig":       "directory = *\n[user]\n\tname = Theirs\n",
		"etc/resolv.conf":     ".1\n",
		"root/.profile":       "export A=1\n",
	} {
		if got, err := io.ReadAll(built.Files.Find(name).Reader()); err != nil || !strings.HasSuffix(string(got), ending) {
			t.Errorf("%s holds %q: %v", name, got, err)
		}
	}
	for _, name := range []string{
		"/home/user", "/home/user/.bashrc", "/workspace", "/code", "/usr/local/bin", "/usr/local/lib/python",
	} {
		if node := built.Files.Find(name); node == nil || node.UID != 1001 || node.GID != 1000 {
			t.Errorf("%s is %+v", name, node)
		}
	}
	if mode := built.Files.Find("/etc/shadow").Mode; mode != 0o640 {
		t.Errorf("/etc/shadow became %v", mode)
	}

	_, err = Provision(built.Files, img)
	Must(t, err)
	if again, err := built.Commit(t.Context()); err != nil || again != img.Digest {
		t.Errorf("provisioning twice changed the image: %v", err)
	}
	cached, err := Build(t.Context(), store, options, func(line string) { t.Errorf("built again: %s", line) })
	if err != nil || !reflect.DeepEqual(cached, img) {
		t.Errorf("got %+v, %v", cached, err)
	}
}

func TestAnImageWithoutBashIsRefused(t *testing.T) {
	options := Options{OCIImage: Serve(t, OCI(t, v1.Config{}, []Member{File("bin/sh", "elf"), Symlink("bin/bash", "gone")}), nil)}
	if _, err := Build(t.Context(), newStore(t), options, func(string) {}); !errors.Is(err, ErrNoBash) {
		t.Errorf("got %v", err)
	}
}

func TestAnImagesOwnUserIsKept(t *testing.T) {
	builder := builderOf(t, File("etc/passwd", "user:x:500:50::/srv/user:/bin/bash\n"))
	img, err := Provision(builder.Files, image.Image{})
	Must(t, err)
	if home := builder.Files.Find("/srv/user"); img.Workdir != "/srv/user" ||
		home.UID != 500 || home.GID != 50 || img.Env["PATH"] != defaultPath {
		t.Errorf("got %+v, with the home %+v", img, home)
	}
}

func TestProvisionNamesWhatIsInItsWay(t *testing.T) {
	for want, member := range map[string]Member{
		"/workspace is a file": File("workspace", ""),
		"needs numeric ids":    File("etc/passwd", "user:x:one\n"),
	} {
		if _, err := Provision(builderOf(t, member).Files, image.Image{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
