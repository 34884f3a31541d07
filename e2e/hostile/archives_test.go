package hostile

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/image/imagetest"
)

// gzipped returns the gzip of data repeated, and compresses it only once.
func gzipped(t *testing.T, data []byte, times int) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(data)
	harness.Must(t, err)
	harness.Must(t, w.Close())
	return bytes.Repeat(packed.Bytes(), times)
}

func headerOf(t *testing.T, header tar.Header) []byte {
	var start bytes.Buffer
	harness.Must(t, tar.NewWriter(&start).WriteHeader(&header))
	return start.Bytes()
}

func TestArchiveBombsAreRefused(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	sandbox := server.Create(t, harness.JSON{"diskSizeMB": 64})
	staysSmall(t, server, 150)
	zeros := gzipped(t, make([]byte, 1<<20), 1<<10)
	fileOf := func(size int64) []byte {
		return slices.Concat(gzipped(t, headerOf(t, tar.Header{Name: "zeros", Size: size}), 1), zeros)
	}
	extended := headerOf(t, tar.Header{Name: "f", PAXRecords: map[string]string{"comment": strings.Repeat("a", 1<<19)}})
	headersAlone := gzipped(t, extended[:len(extended)-512], 2<<10)

	upload := func(t *testing.T, body []byte) (hash string, reply harness.Reply) {
		hash = fmt.Sprintf("%x", sha256.Sum256(body))
		var link rest.UploadLink
		server.Call(t, http.MethodGet, "/templates/"+users.RequestBuild(t, server, "bomb").TemplateID+"/files/"+hash, nil, &link)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, link.URL, bytes.NewReader(body))
		harness.Must(t, err)
		reply, err = server.Send(request)
		harness.Must(t, err)
		return hash, reply
	}
	refusesUpload := func(t *testing.T, body []byte, status int, words string) {
		if _, reply := upload(t, body); reply.Status != status || !strings.Contains(string(reply.Body), words) {
			t.Errorf("got %s, want %d with %q", reply, status, words)
		}
	}
	refusesLayer := func(t *testing.T, layer []byte, words string) {
		img, err := mutate.AppendLayers(imagetest.OCI(t, v1.Config{}), static.NewLayer(layer, types.DockerLayer))
		harness.Must(t, err)
		var saved bytes.Buffer
		harness.Must(t, tarball.Write(nil, img, &saved))
		hash, _ := upload(t, saved.Bytes())
		build := users.RequestBuild(t, server, "bomb")
		server.Call(t, http.MethodPost, "/v2"+build.Path(), rest.BuildPlan{FromArchive: &rest.SavedImage{FilesHash: hash}}, nil)
		build.Reaches(t, rest.BuildStatusError, words)
	}

	t.Run("as an upload, and as a layer of an image", func(t *testing.T) {
		refusesUpload(t, fileOf(17<<30), http.StatusRequestEntityTooLarge, "16 GiB")
		refusesLayer(t, fileOf(65<<30), "64 GiB")
		for _, filler := range [][]byte{zeros, headersAlone} {
			refusesUpload(t, filler, http.StatusRequestEntityTooLarge, "belong to no file")
			refusesLayer(t, filler, "belong to no file")
		}
	})

	t.Run("as a file for a sandbox", func(t *testing.T) {
		request := sandbox.Request(t, http.MethodPost, "/files?path=/tmp/zeros", bytes.NewReader(zeros))
		request.Header.Set("Content-Type", "application/octet-stream")
		request.Header.Set("Content-Encoding", "gzip")
		if reply, err := server.Send(request); err != nil || reply.Status != http.StatusInsufficientStorage {
			t.Errorf("got %s, %v", reply, err)
		}
	})

	t.Run("within the limits, but beyond the host's disk", func(t *testing.T) {
		images := filepath.Join(server.DataDir, "images")
		harness.Must(t, unix.Mount("small", images, "tmpfs", 0, "size=300m"))
		defer func() { harness.Must(t, unix.Unmount(images, unix.MNT_DETACH)) }()
		refusesUpload(t, fileOf(100<<20), http.StatusInsufficientStorage, "no room")
		refusesLayer(t, fileOf(100<<20), "256 MB must stay")
	})
	harness.WantOutput(t, sandbox, "echo alive", "alive")
}
