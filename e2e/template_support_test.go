package e2e

import (
	"bytes"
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

// bareRoot packs bash and a few programs, so that an image of them builds in a moment.
const bareRoot = `set -e
programs=$(for p in bash cat id mkdir rm seq sleep stat tee whoami; do echo /usr/bin/$p; done)
mkdir -p /tmp/root/bin /tmp/root/opt/old && touch /tmp/root/opt/old/file && ln -s /usr/bin/bash /tmp/root/bin/
cp -L --parents $programs $(ldd $programs | grep -o '/lib[^ :]*' | sort -u) /tmp/root
tar -C /tmp/root -cf /tmp/layer.tar .`

// imageFromBase makes an image whose one layer a script writes to /tmp/layer.tar, in a sandbox of base.
func imageFromBase(t *testing.T, server *harness.Server, script string) v1.Image {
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
	img, err := mutate.AppendLayers(imagetest.OCI(t, v1.Config{Env: []string{"FROM_IMAGE=yes"}}), static.NewLayer(layer.Body, types.DockerUncompressedLayer))
	imagetest.Must(t, err)
	return img
}

// dockerSave writes images, by tag, as Docker does.
func (u *cliUser) dockerSave(file string, images map[string]v1.Image) {
	tagged := map[name.Tag]v1.Image{}
	for text, img := range images {
		tag, err := name.NewTag(text)
		u.must(err)
		tagged[tag] = img
	}
	u.must(tarball.MultiWriteToFile(filepath.Join(u.dir, file), tagged))
}

// importBare gives the server a small template named bare.
func (u *cliUser) importBare() {
	u.dockerSave("bare.tar", map[string]v1.Image{"bare:1": imageFromBase(u.t, u.server, bareRoot)})
	u.prints("bare", "template", "import", "bare", "bare.tar")
}

func (u *cliUser) dockerfile(lines ...string) {
	u.must(os.WriteFile(filepath.Join(u.dir, "Dockerfile"), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
}

// templateBuild is a build that a test drives through the API.
type templateBuild struct {
	rest.RequestedBuild
	server *harness.Server
}

func requestBuild(t *testing.T, server *harness.Server, name string) templateBuild {
	t.Helper()
	build := templateBuild{server: server}
	server.Call(t, http.MethodPost, "/v3/templates", harness.JSON{"name": name}, &build.RequestedBuild)
	return build
}

func (b templateBuild) path() string { return "/templates/" + b.TemplateID + "/builds/" + b.BuildID }

// startBuild runs commands on top of bare.
func startBuild(t *testing.T, server *harness.Server, name string, commands ...string) templateBuild {
	t.Helper()
	build, plan := requestBuild(t, server, name), rest.BuildPlan{FromTemplate: "bare"}
	for _, command := range commands {
		plan.Steps = append(plan.Steps, rest.BuildStep{Type: "RUN", Args: []string{command}})
	}
	server.Call(t, http.MethodPost, "/v2"+build.path(), plan, nil)
	return build
}

// reaches waits for a status, and for a text in the reason or in the start of the log.
func (b templateBuild) reaches(t *testing.T, status rest.BuildStatus, text string) (progress rest.BuildProgress) {
	t.Helper()
	harness.Eventually(t, func() error {
		progress = rest.BuildProgress{}
		b.server.Call(t, http.MethodGet, b.path()+"/status", nil, &progress)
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

// filesHolding lists the files of the server's own, but for large images, that have a text in them.
func filesHolding(t *testing.T, server *harness.Server, text string) (found []string) {
	t.Helper()
	for _, pattern := range []string{"*", "images/*", "snapshots/*/*/*", "../server.log"} {
		names, _ := filepath.Glob(filepath.Join(server.DataDir, pattern))
		for _, name := range names {
			if about, err := os.Stat(name); err == nil && about.Mode().IsRegular() && about.Size() < 64<<20 {
				if content, _ := os.ReadFile(name); bytes.Contains(content, []byte(text)) {
					found = append(found, name)
				}
			}
		}
	}
	return found
}
