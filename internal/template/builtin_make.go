package template

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/google/uuid"

	"cubby/internal/fault"
	"cubby/internal/image"
	"cubby/internal/project"
	"cubby/internal/store"
	"cubby/internal/template/base"
	"cubby/internal/template/build"
)

func (s *Service) makeBuiltIn(template *builtIn) (store.Source, error) {
	made, err := s.imageOf(template)
	if err == nil {
		err = s.Sandboxes.PrepareRuntime(s.ctx, s.Runtime)
	}
	if err != nil {
		return store.Source{}, err
	}
	blueprint := store.Blueprint{
		Runtime: s.Runtime, Arch: s.arch(), Image: made.Digest, Size: template.Size, Env: made.Env, User: made.User, Workdir: made.Workdir,
		StartCmd: template.StartCmd, ReadyCmd: template.ReadyCmd,
	}
	// The same recipe gives the same id at every start, so its memory snapshot is found again.
	buildID := uuid.NewSHA1(uuid.Nil, fmt.Append(nil, template.Name, blueprint))
	source := store.Source{TemplateID: template.Name, Alias: template.Name, BuildID: buildID.String(), Blueprint: blueprint}
	output := build.NewOutput(func(build.Line) {}, build.StageFinalize)
	// A host that is full just now is no fault of the template's.
	if err := s.Sandboxes.Warm(s.ctx, source, output); err != nil && !fault.Is(err, fault.Unavailable) && !errors.Is(err, syscall.ENOSPC) {
		return store.Source{}, &build.Failure{What: "a first sandbox (`cubby doctor` may say why)", Err: err, Output: output.End()}
	}
	size, chosen := s.chosenPoolSize(template.names()...)
	if !chosen {
		size = s.PoolSize
	}
	s.keepPools(source, append(s.sizedPoolsOf(template.names()...), SizedPool{Count: size}))
	return source, nil
}

func (s *Service) imageOf(template *builtIn) (image.Image, error) {
	if template.Name == Base {
		options := s.baseOptions()
		return s.shareImage(template, options.Key(), func() (image.Image, error) { return base.Build(s.ctx, s.Images, options, template.report) })
	}
	if s.Healthy() != nil {
		template.report("Waiting for the template " + Base)
	}
	from, err := s.await(s.ctx, s.builtIns[Base])
	if err != nil {
		return image.Image{}, err
	}
	return s.shareImage(template, template.cacheKey(from), func() (image.Image, error) { return s.buildOn(from, template) })
}

func (s *Service) baseOptions() base.Options {
	return base.Options{Project: project.Default, OCIImage: s.BaseImage}
}

func (s *Service) buildOn(from store.Source, template *builtIn) (image.Image, error) {
	key := template.cacheKey(from)
	if made, ok := s.Images.Recall(project.Default, key); ok {
		return made, nil
	}
	if err := s.Sandboxes.Fetch(s.ctx, from.Blueprint); err != nil {
		return image.Image{}, err
	}
	made, err := s.runner().Build(s.ctx, build.Job{
		Project: project.Default, From: imageIn(from.Blueprint), Steps: template.Steps,
		Runtime: s.Runtime, Size: template.Size, Settings: store.Settings{Network: store.Network{HostSources: true}},
		Background: func() bool { return !template.wanted.Load() },
		Log: func(line build.Line) {
			if !line.Printed {
				template.report(line.Text)
			}
		},
	})
	if err != nil {
		return image.Image{}, err
	}
	defer made.Release()
	return made.Image, s.Images.Remember(project.Default, key, made.Image)
}

func (s *Service) runner() build.Runner {
	return build.Runner{Images: s.Images, Sandboxes: s.Sandboxes}
}

func imageIn(blueprint store.Blueprint) image.Image {
	return image.Image{Digest: blueprint.Image, Env: blueprint.Env, User: blueprint.User, Workdir: blueprint.Workdir}
}

func (t *builtIn) cacheKey(from store.Source) string {
	return fmt.Sprint("built-in ", imageIn(from.Blueprint), build.Fingerprint(t.Steps...))
}

// isBuilt reports whether the image store, or the cluster, has a recipe's image.
func (s *Service) isBuilt(template *builtIn) bool {
	key := s.baseOptions().Key()
	if template.Name != Base {
		from, err := s.builtIns[Base].sourceIfReady()
		if err != nil {
			return false
		}
		key = template.cacheKey(from)
	}
	_, ok := s.Images.Recall(project.Default, key)
	if !ok && s.Cluster != nil {
		_, err := s.sharedImage(key)
		ok = err == nil
	}
	return ok
}
