// Package imagetest makes the archives and registries that tests of images need.
package imagetest

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"cubby/internal/storage/image/tree"
)

// Member is one entry of an archive.
type Member struct {
	tar.Header
	Content string
}

func File(name, content string) Member {
	return Member{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(content))}, content}
}

func Dir(name string) Member {
	return Member{Header: tar.Header{Name: name + "/", Typeflag: tar.TypeDir, Mode: 0o755}}
}

func Symlink(name, target string) Member {
	return Member{Header: tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}}
}

// Link is a hard link.
func Link(name, target string) Member {
	return Member{Header: tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}}
}

// Whiteout is an overlay's mark of a removal.
func Whiteout(name string) Member {
	return Member{Header: tar.Header{Name: name, Typeflag: tar.TypeChar}}
}

// Opaque is an overlay's folder that hides what lies below it.
func Opaque(name string) Member {
	member := Dir(name)
	member.PAXRecords = map[string]string{"SCHILY.xattr.trusted.overlay.opaque": "y"}
	return member
}

func (m Member) WithMode(mode int64) Member {
	m.Mode = mode
	return m
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func Tar(t testing.TB, members ...Member) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, member := range members {
		Must(t, w.WriteHeader(&member.Header))
		_, err := io.WriteString(w, member.Content)
		Must(t, err)
	}
	Must(t, w.Close())
	return archive.Bytes()
}

// TarFile returns the path of an archive of members.
func TarFile(t testing.TB, members ...Member) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "layer.tar")
	Must(t, os.WriteFile(path, Tar(t, members...), 0o600))
	return path
}

// List describes files in a line: "dir/", "file=content" and "link->target", in order.
func List(t testing.TB, files *tree.Tree) string {
	t.Helper()
	return strings.Join(describe(t, "", files.Root), " ")
}

func describe(t testing.TB, prefix string, dir *tree.Node) (words []string) {
	for _, name := range dir.Names() {
		switch node, path := dir.Child(name), prefix+name; {
		case node.IsDir():
			words = append(words, path+"/")
			words = append(words, describe(t, path+"/", node)...)
		case node.IsSymlink():
			words = append(words, path+"->"+node.Target)
		default:
			content, err := io.ReadAll(node.Reader())
			Must(t, err)
			words = append(words, path+"="+string(content))
		}
	}
	return words
}

// OCI returns an image for the host's platform.
func OCI(t testing.TB, config v1.Config, layers ...[]Member) v1.Image {
	t.Helper()
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config})
	Must(t, err)
	for _, members := range layers {
		archive := Tar(t, members...)
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(archive)), nil
		})
		Must(t, err)
		img, err = mutate.AppendLayers(img, layer)
		Must(t, err)
	}
	return img
}

// Serve puts an image or an index in a registry on loopback, and returns its
// reference. Later requests pass through wrap, unless that is nil.
func Serve(t testing.TB, content remote.Taggable, wrap func(http.Handler) http.Handler) string {
	t.Helper()
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	start := func(handler http.Handler) string {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return server.Listener.Addr().String() + "/test/image:latest"
	}
	reference := start(handler)
	tag, err := name.NewTag(reference)
	Must(t, err)
	Must(t, remote.Push(tag, content))
	if wrap == nil {
		return reference
	}
	return start(wrap(handler))
}
