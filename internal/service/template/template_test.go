package template

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/servicetest"
	"cubby/internal/service/template/base"
	"cubby/internal/service/template/build"
	"cubby/internal/util/apierr"
)

const owner = servicetest.Project

// fixture is a template service on the fake runtime, whose base image is already in the cache.
type fixture struct {
	*servicetest.Server
	t         *testing.T
	templates *Service
}

func withFixture(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Server: servicetest.New(t), t: t}
		f.Fake.Script("hang", fake.Command{Blocks: true})
		// The name cannot be parsed, so a cache miss fails and pulls nothing.
		options := base.Options{OCIImage: "not an image"}
		f.must(f.Images.Remember(owner, options.Key(), imageIn(f.Source.Spec)))
		var err error
		f.templates, err = Start(t.Context(), Config{
			Store: f.DB, Images: f.Images, Artifacts: f.Artifacts, Host: f.Host, Runtimes: f.Runtimes,
			Pools: f.Pools, Warmer: f.Warmer, Runtime: model.GVisor, BaseImage: options.OCIImage,
			MaxBuilds: 1, BuildTimeout: 30 * time.Second,
		})
		f.must(err)
		defer f.templates.Close()
		_, err = f.templates.Resolve(t.Context(), owner, Base)
		f.must(err)
		test(t, f)
	})
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) startBuild(name string, steps ...build.Step) model.Attempt {
	f.t.Helper()
	record, err := f.templates.RequestBuild(f.t.Context(), owner, name, nil, model.Size{}, "")
	f.must(err)
	f.must(f.templates.StartBuild(f.t.Context(), record, Plan{FromTemplate: Base, Steps: steps}))
	time.Sleep(time.Second)
	return record
}

// await returns a build once it has ended.
func (f *fixture) await(record model.Attempt) model.Attempt {
	f.t.Helper()
	for {
		latest, err := f.templates.Attempt(f.t.Context(), owner, record.Template.Name, record.ID)
		f.must(err)
		if latest.Status != model.AttemptBuilding {
			return latest
		}
		time.Sleep(time.Second)
	}
}

func (f *fixture) build(name string, steps ...build.Step) model.Attempt {
	f.t.Helper()
	record := f.await(f.startBuild(name, steps...))
	if record.Status != model.AttemptReady {
		f.t.Fatalf("the build is %s: %s", record.Status, record.Reason)
	}
	return record
}

func (f *fixture) log(record model.Attempt) (text string) {
	f.t.Helper()
	lines, err := f.DB.LogLines(f.t.Context(), record.ID, []string{"info", "warn", "error"}, 0, 100)
	f.must(err)
	for _, line := range lines {
		text += line.Message + "\n"
	}
	return text
}

// expect checks which build a name resolves to. An empty id means none.
func (f *fixture) expect(name, buildID string) {
	f.t.Helper()
	source, err := f.templates.Resolve(f.t.Context(), owner, name)
	if source.BuildID != buildID || apierr.Is(err, apierr.NotFound) != (buildID == "") {
		f.t.Errorf("%s resolves to %q, not %q: %v", name, source.BuildID, buildID, err)
	}
}

func TestABuildRunsItsStepsOnceAndStartsSandboxes(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		f.Fake.Script("install", fake.Command{Stdout: "installed\n", Files: map[string]string{"/opt/tool": "x"}})
		steps := []build.Step{build.Env("MODE", "test"), build.RunAsRoot("install")}
		first, second := f.build("app", steps...), f.build("app", steps...)
		if ran := f.Fake.Ran("install"); len(ran) != 1 || ran[0].User != "root" || ran[0].Env["MODE"] != "test" {
			t.Errorf("ran %+v", ran)
		}
		if !strings.Contains(f.log(first), "installed\n") || !strings.Contains(f.log(second), "(cached)") {
			t.Errorf("the logs are:\n%s\n%s", f.log(first), f.log(second))
		}
		if err := f.templates.StartBuild(ctx, second, Plan{FromTemplate: Base}); !apierr.Is(err, apierr.Conflict) {
			t.Errorf("starting a build twice: %v", err)
		}
		source, err := f.templates.Resolve(ctx, owner, "app")
		f.must(err)
		box, err := f.Manager.Create(ctx, sandbox.CreateRequest{Project: owner, Source: source})
		f.must(err)
		if box.BuildID != second.ID || box.Spec.Env["MODE"] != "test" || box.Spec.Image == f.Source.Spec.Image {
			t.Errorf("got %+v", box)
		}
		if err := f.templates.Delete(ctx, owner, "app"); !apierr.Is(err, apierr.Invalid) {
			t.Errorf("deleting a template in use: %v", err)
		}
		f.must(f.Manager.Kill(ctx, owner, box.ID))
		f.must(f.templates.Delete(ctx, owner, "app"))
		f.expect("app", "")
	})
}

func TestTheFirstPollSeesAQuickBuildEndAndIsNotHeldByASlowOne(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		poll := func(steps ...build.Step) (model.AttemptStatus, time.Duration) {
			record, err := f.templates.RequestBuild(t.Context(), owner, "app", nil, model.Size{}, "")
			f.must(err)
			f.must(f.templates.StartBuild(t.Context(), record, Plan{FromTemplate: Base, Steps: steps}))
			began := time.Now()
			f.templates.AwaitQuickBuild(owner, record.ID)
			record, err = f.templates.Attempt(t.Context(), owner, "app", record.ID)
			f.must(err)
			return record.Status, time.Since(began)
		}
		f.build("app")
		if status, waited := poll(); status != model.AttemptReady || waited >= quickBuild {
			t.Errorf("a cached build is %s after %s", status, waited)
		}
		if status, waited := poll(build.Run("hang")); status != model.AttemptBuilding || waited != quickBuild {
			t.Errorf("a slow build is %s after %s", status, waited)
		}
	})
}

func TestATagKeepsItsBuild(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		ctx, first := t.Context(), f.build("app")
		_, _, err := f.templates.AssignTags(ctx, owner, "app", []string{"Stable"})
		f.must(err)
		second := f.build("app")
		f.expect("app:stable", first.ID)
		f.expect("app", second.ID)
		if err := f.templates.RemoveTags(ctx, owner, "app", []string{DefaultTag}); !apierr.Is(err, apierr.Invalid) {
			t.Errorf("removing the default tag: %v", err)
		}
		f.must(f.templates.RemoveTags(ctx, owner, "app", []string{"stable"}))
		f.expect("app:stable", "")
		f.must(f.templates.Delete(ctx, owner, "app"))
	})
}

func TestAFailedStepIsNamedWithItsOutput(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.Fake.Script("broken", fake.Command{Stderr: "no such package\n", Exit: 2})
		got := f.await(f.startBuild("app", build.Env("A", "b"), build.Run("broken"), build.Run("never")))
		if got.FailedStage != "2" || !strings.HasSuffix(got.Reason, "\nno such package") || len(f.Fake.Ran("never")) > 0 {
			t.Errorf("got %+v", got)
		}
		f.expect("app", "")
	})
}

func TestAStoppedBuildSaysWhy(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		expectReason := func(record model.Attempt, want string) {
			t.Helper()
			if got := f.await(record); !strings.Contains(got.Reason, want) {
				t.Errorf("got %+v, want %q", got, want)
			}
		}
		slow, queued := f.startBuild("slow", build.Run("hang")), f.startBuild("queued", build.Run("hang"))
		f.must(f.templates.CancelBuild(t.Context(), queued))
		expectReason(queued, "was cancelled")
		if log := f.log(queued); !strings.Contains(log, "Waiting for its turn") {
			t.Errorf("the log is:\n%s", log)
		}
		expectReason(slow, "took longer than 30s")
		interrupted := f.startBuild("interrupted", build.Run("hang"))
		f.templates.Close()
		expectReason(interrupted, errStopped.Error())
	})
}

func TestAWarmUpReportsItsProgressAndCanBeRepeated(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		expectStatus := func(start bool, want Status) {
			t.Helper()
			got, err := f.templates.PreparationUnder(t.Context(), owner, Base, model.MicroVM, start)
			if err != nil || got.Status != want || (got.Err != nil) != (want == Failed) {
				t.Fatalf("got %+v, want %s: %v", got, want, err)
			}
			time.Sleep(time.Second)
		}
		expectStatus(false, Absent)
		stop := f.Fake.Fail(fake.Boot, errors.New("no boot"))
		expectStatus(true, Building)
		expectStatus(false, Failed)
		stop()
		expectStatus(true, Building)
		expectStatus(false, Ready)
	})
}
