package template

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"

	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template/build"
	"cubby/internal/storage/artifact"
	"cubby/internal/storage/image"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
)

const (
	maxSteps = 1000
	// defaultReadyCmd is for a start command that comes with none.
	defaultReadyCmd = "sleep 20"
)

// Plan says how to make a build. It has one origin: an image, a template or an archive.
type Plan struct {
	FromImage string
	// Login is for FromImage's registry. It is never stored.
	Login        Login
	FromTemplate string
	// FromArchive is the hash of an uploaded "docker save" archive, and ArchiveTag chooses among its images.
	FromArchive, ArchiveTag string

	Steps []build.Step
	// Force ignores the cache.
	Force bool
	// StartCmd and ReadyCmd are FromTemplate's if both are empty.
	StartCmd, ReadyCmd string
}

func (p Plan) check() error {
	origins := 0
	for _, origin := range []string{p.FromImage, p.FromTemplate, p.FromArchive} {
		if origin != "" {
			origins++
		}
	}
	switch {
	case origins != 1:
		return errors.New("give one of fromImage, fromTemplate and fromArchive")
	case p.Login != Login{} && p.FromImage == "":
		return errors.New("fromImageRegistry needs fromImage")
	case len(p.Steps) > maxSteps:
		return fmt.Errorf("there are %d steps, and the limit is %d", len(p.Steps), maxSteps)
	}
	for i, step := range p.Steps {
		if err := step.Check(); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	return nil
}

// buildAndRecord builds the image, warms it up, and records the build under its tags. Its error is a *build.Failure.
func (s *Service) buildAndRecord(ctx context.Context, a *runningBuild) error {
	const gettingOrigin = "getting the image to start from"
	began := time.Now()
	job := build.Job{Project: a.Template.Project, Steps: a.plan.Steps, Force: a.plan.Force, Log: a.log.add}
	spec, err := s.findOrigin(ctx, a, &job)
	if err != nil {
		return build.Fail(build.StageBase, gettingOrigin, err)
	}
	defer s.Artifacts.Pin(spec)()
	if spec.Runtime, err = s.chooseRuntime(ctx, a, spec); err != nil {
		return build.Fail(build.StageBase, "choosing the runtime", err)
	}
	err = apierr.RetryOutages(ctx, func() error { return s.Artifacts.Fetch(ctx, spec) })
	if err == nil && spec.Snapshot.ID != "" {
		job.Changes, err = s.Artifacts.FilesPath(ctx, spec.Snapshot.ID)
	}
	if artifact.IsDamage(err) {
		err = fmt.Errorf("%s cannot be used: %w", cmp.Or(a.plan.FromTemplate, a.plan.FromImage), err)
	}
	if err != nil {
		return build.Fail(build.StageBase, gettingOrigin, err)
	}
	spec.Size = sandbox.OverlaySize(spec.Size, a.Size)
	// Installing often needs more memory and disk than running does.
	job.Runtime, job.Size = spec.Runtime, spec.Size
	job.Size.MemoryMB = max(job.Size.MemoryMB, sandbox.DefaultSize.MemoryMB)
	job.Size.DiskMB = max(job.Size.DiskMB, sandbox.DefaultSize.DiskMB)
	made, err := s.runner().Build(ctx, job)
	if err != nil {
		return err
	}
	defer made.Release()

	finished := model.Build{ID: a.ID, Template: a.Template, CreatedAt: a.CreatedAt, Spec: a.plan.spec(spec, made)}
	isBuiltIn := slices.ContainsFunc(s.ReadyBuiltIns(), func(each model.Source) bool { return each.Spec.Image == made.Digest })
	if image, err := os.Stat(s.Images.Path(made.Digest)); err == nil && !isBuiltIn {
		finished.Bytes = image.Size()
	}
	if err := s.warmUpBuild(ctx, a, &finished, made.Forced); err != nil {
		return err
	}
	if err := apierr.RetryOutages(ctx, func() error { return s.Artifacts.Upload(ctx, finished.Spec) }); err != nil {
		return build.Fail(build.StageFinalize, "sending the image to the bucket", err)
	}
	elapsed := time.Since(began).Round(time.Millisecond)
	a.log.info(build.StageFinalize, fmt.Sprintf("Built %s:%s in %s", a.Template.Name, strings.Join(a.Tags, ","), elapsed))
	a.log.flush()
	crashpoint.Reach("build", "made")
	err = apierr.RetryOutages(ctx, func() error {
		return s.retag(ctx, a.Template.ID, func() error { return s.Store.FinishAttempt(ctx, finished, a.Tags) })
	})
	return build.Fail(build.StageFinalize, "recording the build", err)
}

// chooseRuntime returns the requested runtime, or else the origin's.
func (s *Service) chooseRuntime(ctx context.Context, a *runningBuild, origin model.MachineSpec) (string, error) {
	name := cmp.Or(a.Runtime, origin.Runtime)
	if err := s.checkRuntime(ctx, a.Template.Project, name); err != nil {
		return "", err
	}
	if name != s.Runtime {
		a.log.info(build.StageBase, "Building under the runtime "+name)
	}
	// A built-in template runs only Cubby's own recipe, and an image has run nothing here.
	from := a.plan.FromTemplate
	if from != "" && s.builtInNamed(a.Template.Project, from) == nil && sandbox.IsWeaker(origin.Runtime, name) {
		warning := fmt.Sprintf("The files of %s were made under the weaker runtime %s", from, origin.Runtime)
		a.log.add(build.Line{Stage: build.StageBase, Level: "warn", Text: warning})
	}
	return name, nil
}

// spec returns the origin's machine spec, updated with the result of the steps.
func (p Plan) spec(spec model.MachineSpec, made build.Result) model.MachineSpec {
	spec.Snapshot, spec.StartEnv = model.Snapshot{}, nil
	spec.Image, spec.Env, spec.User, spec.Workdir = made.Digest, made.Env, made.User, made.Workdir
	if p.StartCmd != "" || p.ReadyCmd != "" {
		spec.StartCmd, spec.ReadyCmd = p.StartCmd, cmp.Or(p.ReadyCmd, defaultReadyCmd)
	}
	// A variable that was meant for the steps is stored only if a command still needs it.
	if spec.HasService() && len(made.StartEnv) > 0 {
		spec.StartEnv = made.StartEnv
	}
	return spec
}

// findOrigin fills in what a job starts from, and returns the machine spec that the build inherits.
func (s *Service) findOrigin(ctx context.Context, a *runningBuild, job *build.Job) (_ model.MachineSpec, err error) {
	plan := a.plan
	if name := cmp.Or(plan.FromTemplate, builtInForImage(plan.FromImage)); name != "" {
		a.log.info(build.StageBase, "FROM the template "+name)
		return s.inherit(ctx, job, name)
	}
	job.Foreign = true
	if plan.FromArchive != "" {
		job.From, err = s.runner().Import(ctx, *job, plan.FromArchive, plan.ArchiveTag)
	} else {
		var registry image.Registry
		if registry, err = s.registryFor(ctx, a); err == nil {
			job.From, err = s.runner().Pull(ctx, *job, registry, plan.FromImage)
		}
	}
	return model.MachineSpec{Runtime: s.Runtime, Arch: s.arch(), Size: sandbox.DefaultSize}, err
}

// Login is a registry's user name and password, or an AWS key to exchange for them, or empty.
type Login struct {
	Username, Password string
	AWS                image.AWSKey
}

// registryFor returns the registry client for a build's origin, and keeps the password out of the build's log.
func (s *Service) registryFor(ctx context.Context, a *runningBuild) (_ image.Registry, err error) {
	registry, login := image.Registry{Transport: s.Registries}, a.plan.Login
	if login.AWS != (image.AWSKey{}) {
		login.Username, login.Password, err = login.AWS.ECRLogin(ctx, s.Registries)
	}
	if login.Password != "" {
		// A registry's response could repeat the password in either form.
		encoded := base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Password))
		a.log.secrets = []string{encoded, login.Password}
		registry.Auth = &authn.Basic{Username: login.Username, Password: login.Password}
	}
	return registry, err
}

// builtInImages maps image names to the built-in templates that replace them. The SDKs send every FROM as an image.
var builtInImages = map[string]string{Base: Base, "e2bdev/base": Base, "e2bdev/code-interpreter": "code-interpreter-v1"}

func builtInForImage(reference string) string {
	return builtInImages[strings.TrimSuffix(strings.TrimPrefix(reference, "docker.io/"), ":latest")]
}

func (s *Service) inherit(ctx context.Context, job *build.Job, name string) (_ model.MachineSpec, err error) {
	var source model.Source
	if builtIn := s.builtInNamed(job.Project, name); builtIn != nil {
		builtIn.requested.Store(true)
		source, err = s.await(ctx, builtIn)
	} else {
		source, err = s.Resolve(ctx, job.Project, name)
	}
	switch {
	case err == nil && source.Spec.Arch != s.arch():
		err = fmt.Errorf("%s is built for %s, and this project's builds run on a node of %s", name, source.Spec.Arch, s.arch())
	case source.Spec.Snapshot.HasMemory():
		err = fmt.Errorf("the snapshot %s holds memory, which a template cannot start from; "+
			"take one with --files-only (memory: false)", name)
	}
	job.From, job.StartEnv = imageIn(source.Spec), source.Spec.StartEnv
	return source.Spec, err
}

// warmUpBuild takes the memory snapshot that a build's sandboxes start from, or shares that of an equal build.
func (s *Service) warmUpBuild(ctx context.Context, a *runningBuild, finished *model.Build, forced bool) error {
	var earlier []model.Build
	err := apierr.RetryOutages(ctx, func() (err error) {
		earlier, err = s.Store.Builds(ctx, a.Template.ID)
		return err
	})
	mayShare := !forced && s.Runtimes.Capabilities(finished.Spec.Runtime).MemorySnapshots
	for _, each := range earlier {
		if mayShare && finished.WarmID == "" && reflect.DeepEqual(each.Spec, finished.Spec) {
			finished.WarmID = warmIDOf(each)
		}
	}
	what := "starting a first sandbox"
	if finished.Spec.HasService() {
		what = "running the start and ready commands"
	}
	if finished.WarmID == "" {
		a.log.info(build.StageFinalize, strings.ToUpper(what[:1])+what[1:])
	}
	if err != nil {
		return build.Fail(build.StageFinalize, what, err)
	}
	log := build.Log(a.log.add)
	return log.Capture(build.StageFinalize, what, func(output io.Writer) error {
		return log.RetryWhileFull(ctx, build.StageFinalize, func() error { return s.Warmer.Warm(ctx, finished.Source(), output) })
	})
}
