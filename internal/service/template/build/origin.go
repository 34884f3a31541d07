package build

import (
	"context"
	_ "embed"
	"errors"

	"cubby/internal/host/agentclient"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template/base"
	"cubby/internal/storage/image"
)

//go:embed tools.sh
var toolsScript string

// Pull imports an image from a registry. It always asks the registry, since tags
// move and logins expire, and fetches the layers only if they are new.
func (r Runner) Pull(ctx context.Context, job Job, registry image.Registry, reference string) (image.Image, error) {
	job.Log.Info(StageBase, "FROM "+hideLogins(reference))
	source, err := registry.Find(ctx, reference)
	if err != nil {
		return image.Image{}, err
	}
	digest, err := source.Digest()
	if err != nil {
		return image.Image{}, err
	}
	return r.importImage(ctx, job, digest.String(), func(builder *image.Builder, progress func(string)) (image.Image, error) {
		return builder.AddOCI(ctx, source, progress)
	})
}

// Import makes an image of an uploaded "docker save" archive.
func (r Runner) Import(ctx context.Context, job Job, hash, tag string) (image.Image, error) {
	job.Log.Info(StageBase, "FROM an archive of images")
	archive, ok := r.Images.LookupArchive(job.Project, UploadKey(hash))
	if !ok {
		return image.Image{}, errors.New("the archive was not uploaded")
	}
	identity := chain(archive.Digest, tag)
	return r.importImage(ctx, job, identity, func(builder *image.Builder, progress func(string)) (image.Image, error) {
		return builder.AddSaved(ctx, archive.Path, tag, progress)
	})
}

func (r Runner) importImage(
	ctx context.Context, job Job, identity string, fill func(*image.Builder, func(string)) (image.Image, error),
) (image.Image, error) {
	key := "origin " + chain(identity, base.Version())
	if img, ok := r.Images.Lookup(job.Project, key); ok && !job.Force {
		return img, nil
	}
	builder := r.Images.New()
	defer builder.Close()
	img, err := fill(builder, func(line string) { job.Log.Info(StageBase, line) })
	if err == nil {
		img, err = base.Provision(builder.Files, img)
	}
	if err == nil {
		err = sandbox.CheckEnv(img.Env)
	}
	if err == nil {
		img.Digest, err = builder.Commit(ctx)
	}
	if err != nil {
		return image.Image{}, err
	}
	return img, r.Images.Remember(job.Project, key, img)
}

// addTools tolerates a failed install: the image's package sources may be gone, or a later step may set them.
func (b *builder) addTools(ctx context.Context) error {
	b.stage, b.what, b.headline = StageBase, "adding tools", "Adding the tools that the SDKs call"
	step := RunAsRoot(toolsScript)
	b.key = chain(b.key, Fingerprint(step))
	err := b.run(ctx, step)
	if _, exited := errors.AsType[*agentclient.ExitError](err); exited && ctx.Err() == nil {
		b.Log(Line{Stage: b.stage, Level: "warn", Text: "The tools could not be installed, and the build goes on without them"})
		return nil
	}
	return err
}
