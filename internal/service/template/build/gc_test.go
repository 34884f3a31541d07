package build_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/host/runtime/fake"
	"cubby/internal/service/servicetest"
	"cubby/internal/service/template/build"
	"cubby/internal/storage/image"
)

func TestTheImageOfABuildThatFailsAfterWritingItIsSoonCollected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := servicetest.New(t)
		s.Fake.Script("make", fake.Command{Files: map[string]string{"/made": "content"}})
		spec := s.Source.Spec
		runner := build.Runner{Images: s.Images, Artifacts: s.Artifacts, Host: s.Host}
		job := build.Job{
			Project: servicetest.Project, From: image.Image{Digest: spec.Image}, Runtime: spec.Runtime, Size: spec.Size,
			Steps: []build.Step{{Kind: build.KindRun, Args: []string{"make"}}}, Log: func(build.Line) {},
		}
		first, err := runner.Build(t.Context(), job)
		if err != nil {
			t.Fatal(err)
		}
		first.Release()
		written := s.Images.Path(first.Digest)

		// With a folder in the place of the image's cache entry, the next build fails at its very end.
		entries, err := filepath.Glob(filepath.Join(filepath.Dir(written), image.RecipePattern))
		for _, entry := range entries {
			if content, _ := os.ReadFile(entry); bytes.Contains(content, []byte(first.Digest)) {
				err = errors.Join(err, os.Remove(entry), os.Mkdir(entry, 0o700))
			}
		}
		if err != nil {
			t.Fatal(err)
		}
		_, err = runner.Build(t.Context(), job)
		if failure, ok := errors.AsType[*build.Failure](err); !ok || failure.Stage != build.StageFinalize {
			t.Fatalf("got %v", err)
		}

		time.Sleep(90 * time.Second)
		if _, err := os.Stat(written); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("the image is still there: %v", err)
		}
	})
}
