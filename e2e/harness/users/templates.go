package users

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/image/imagetest"
)

// BareRoot packs bash and a few programs, so that an image of them builds in a moment.
const BareRoot = `set -e
programs=$(for p in bash cat id mkdir rm seq sleep stat tee whoami; do echo /usr/bin/$p; done)
mkdir -p /tmp/root/bin /tmp/root/opt/old && touch /tmp/root/opt/old/file && ln -s /usr/bin/bash /tmp/root/bin/
cp -L --parents $programs $(ldd $programs | grep -o '/lib[^ :]*' | sort -u) /tmp/root
tar -C /tmp/root -cf /tmp/layer.tar .`

// ImageFromBase makes an image whose one layer a script writes to /tmp/layer.tar, in a sandbox of base.
func ImageFromBase(t *testing.T, server *harness.Server, script string) v1.Image {
	t.Helper()
	sandbox := server.Create(t, nil)
	defer sandbox.Kill(t)
	if result := sandbox.Exec(t, "root", script); result.ExitCode != 0 {
		t.Fatal(result)
	}
	layer, err := server.Send(sandbox.Request(t, http.MethodGet, "/files?username=root&path=/tmp/layer.tar", nil))
	if err != nil || layer.Status != http.StatusOK {
		t.Fatal(layer, err)
	}
	img, err := mutate.AppendLayers(imagetest.OCI(t, v1.Config{Env: []string{"FROM_IMAGE=yes"}}),
		static.NewLayer(layer.Body, types.DockerUncompressedLayer))
	imagetest.Must(t, err)
	return img
}

// DockerSave writes images, by tag, as Docker does.
func (u *CLI) DockerSave(file string, images map[string]v1.Image) {
	tagged := map[name.Tag]v1.Image{}
	for text, img := range images {
		tag, err := name.NewTag(text)
		u.Must(err)
		tagged[tag] = img
	}
	u.Must(tarball.MultiWriteToFile(filepath.Join(u.Dir, file), tagged))
}

// ImportBare imports a small template named bare.
func (u *CLI) ImportBare() {
	u.DockerSave("bare.tar", map[string]v1.Image{"bare:1": ImageFromBase(u.T, u.Server, BareRoot)})
	u.Prints("bare", "template", "import", "bare", "bare.tar")
}

// Dockerfile writes a Dockerfile in the user's folder.
func (u *CLI) Dockerfile(lines ...string) {
	u.Must(os.WriteFile(filepath.Join(u.Dir, "Dockerfile"), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
}

// Build is a build that a test drives through the API.
type Build struct {
	rest.RequestedBuild
	server *harness.Server
}

func RequestBuild(t *testing.T, server *harness.Server, name string) Build {
	t.Helper()
	build := Build{server: server}
	server.Call(t, http.MethodPost, "/v3/templates", harness.JSON{"name": name}, &build.RequestedBuild)
	return build
}

func (b Build) Path() string { return "/templates/" + b.TemplateID + "/builds/" + b.BuildID }

// Reaches waits for a status, and for a text in the reason or in the start of the log.
func (b Build) Reaches(t *testing.T, status rest.BuildStatus, text string) (progress rest.BuildProgress) {
	t.Helper()
	harness.Eventually(t, func() error {
		progress = rest.BuildProgress{}
		b.server.Call(t, http.MethodGet, b.Path()+"/status", nil, &progress)
		said := ""
		for _, entry := range progress.LogEntries {
			said += entry.Message + "\n"
		}
		if progress.Reason != nil {
			said += progress.Reason.Message
		}
		if progress.Status != status || !strings.Contains(said, text) {
			return fmt.Errorf("want %s and %q, got %s and:\n%s", status, text, progress.Status, said)
		}
		return nil
	})
	return progress
}
