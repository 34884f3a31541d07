// Package build turns an image and a list of steps into another image.
//
// A RUN gets a fresh machine, and what it changes is cached as a layer. The
// other steps run nothing: they edit the file tree, in memory. The tree is
// opened only when a step is not in the cache, and is written as an image once,
// at the end.
package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/storage/artifact"
	"cubby/internal/storage/image"
)

// revision must grow with each change to this package that alters an image.
const revision = 1

// The parts of a build that are no step of its recipe, as the API names them.
const (
	StageBase     = "base"
	StageFinalize = "finalize"
)

type Runner struct {
	Images    *image.Store
	Artifacts *artifact.Store
	Host      *machine.Host
}

type Job struct {
	// Project owns the cache entries and the uploads.
	Project string
	From    image.Image
	// Changes is the path of an upper layer on top of From, if there is one.
	// The file at a given path never changes.
	Changes string
	// Foreign says that From is not a template, and may lack the tools that the SDKs call.
	Foreign bool
	// StartEnv is that of the template that From is the image of.
	StartEnv map[string]string
	Steps    []Step
	// Force ignores the cache.
	Force bool

	// Runtime, Size and Settings are those of the machines that run commands.
	Runtime  string
	Size     model.Size
	Settings model.Settings
	// Background is asked before each command whether it should yield to clients. It may be nil.
	Background func() bool
	Log        Log
}

// Result is a built image. Its variables are those of every command in a sandbox.
type Result struct {
	image.Image
	// StartEnv holds further variables for the start and ready commands.
	StartEnv map[string]string
	// Forced says that the job, or one of its steps, asked to ignore the cache.
	Forced bool
	// Release unpins the image, so that it is garbage-collected unless it has been recorded.
	Release func()
}

// Failure says which part of a build went wrong.
type Failure struct {
	// Stage is a step's number, from 1, or StageBase or StageFinalize.
	Stage string
	// What describes the stage for a person.
	What string
	Err  error
	// Output holds the last lines that the stage printed.
	Output []string
}

// Fail returns err as a *Failure, or nil if err is nil.
func Fail(stage, what string, err error) error {
	if err == nil {
		return nil
	}
	return &Failure{Stage: stage, What: what, Err: err}
}

func (f *Failure) Error() string {
	return strings.Join(append([]string{hideLogins(fmt.Sprintf("%s failed: %v", f.What, f.Err))}, f.Output...), "\n")
}

func (f *Failure) Unwrap() error { return f.Err }

// Build runs a job. Its error is a *Failure.
func (r Runner) Build(ctx context.Context, job Job) (_ Result, err error) {
	b := &builder{
		Runner: r, Job: job,
		files: workspace{images: r.Images, mounted: job.From.Digest},
		key:   chain(job.From.Digest, job.From.Env, job.From.User, job.From.Workdir, job.Changes, job.Runtime),
		user:  job.From.User, workdir: job.From.Workdir,
		env: map[string]string{}, kept: map[string]string{}, startEnv: map[string]string{},
	}
	defer r.Artifacts.Pin(model.MachineSpec{Image: job.From.Digest})()
	defer b.files.close()
	defer func() {
		// An edit that waited has already named its own, earlier step.
		if _, named := errors.AsType[*Failure](err); !named {
			err = Fail(b.stage, b.what, err)
		}
	}()
	maps.Copy(b.env, job.From.Env)
	maps.Copy(b.kept, job.From.Env)
	maps.Copy(b.startEnv, job.StartEnv)
	if job.Changes != "" {
		b.files.addLayer(job.Changes)
	}
	if job.Foreign {
		if err := b.addTools(ctx); err != nil {
			return Result{}, err
		}
	}
	for i, step := range job.Steps {
		b.stage, b.what = strconv.Itoa(i+1), fmt.Sprintf("step %d (%s)", i+1, step)
		b.headline = fmt.Sprintf("[%d/%d] %s", i+1, len(job.Steps), step)
		b.Force = b.Force || step.Force
		b.key = chain(b.key, Fingerprint(step))
		if err := b.apply(ctx, step); err != nil {
			return Result{}, err
		}
	}
	b.stage, b.what = StageFinalize, "writing the image"
	return b.finish(ctx)
}

// builder is a job in progress.
type builder struct {
	Runner
	Job
	files workspace
	// key is the cache key of all steps so far, and of the runtime that they ran under.
	key string
	// These three describe the current step.
	stage, what, headline string

	user, workdir string
	workdirChosen bool
	// env is for steps, kept for sandboxes, and startEnv adds to that for the start command.
	env, kept, startEnv map[string]string
}

func (b *builder) apply(ctx context.Context, step Step) error {
	if step.Kind == KindRun {
		return b.run(ctx, step)
	}
	b.Log.Info(b.stage, b.headline)
	switch step.Kind {
	case KindCopy:
		return b.copy(ctx, step)
	case KindWorkdir:
		return b.setWorkdir(ctx, step.arg(0))
	case KindUser:
		b.setUser(step.arg(0))
		return nil
	default:
		return b.setEnv(ctx, step)
	}
}

func (b *builder) finish(ctx context.Context) (Result, error) {
	user, _, _ := strings.Cut(b.user, ":")
	made := image.Image{Digest: b.From.Digest, Env: b.kept, User: cmp.Or(user, "root"), Workdir: b.workdir}
	// Also after a failure, or an unreferenced image would take disk space for an hour.
	defer func() { b.Images.Settle(made.Digest) }()
	if b.files.edited {
		key := "image " + b.key
		cached, ok := b.Images.Lookup(b.Project, key)
		made.Digest = cached.Digest
		if !ok || b.Force {
			b.Log.Info(b.stage, "Writing the image")
			var err error
			if made.Digest, err = b.files.commit(ctx); err != nil {
				return Result{}, err
			}
			// The image is large, and can be made again from the layers.
			if err := b.Images.RememberWhileUsed(b.Project, key, image.Image{Digest: made.Digest}); err != nil {
				return Result{}, err
			}
		}
	}
	unpin := b.Artifacts.Pin(model.MachineSpec{Image: made.Digest})
	return Result{Image: made, StartEnv: b.startEnv, Forced: b.Force, Release: unpin}, nil
}
