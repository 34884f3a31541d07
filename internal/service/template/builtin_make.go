package template

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/google/uuid"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/template/base"
	"cubby/internal/service/template/build"
	"cubby/internal/storage/image"
	"cubby/internal/util/apierr"
)

func (s *Service) makeBuiltIn(template *builtIn) (model.Source, error) {
	made, err := s.imageOf(template)
	if err == nil {
		err = s.Runtimes.Prepare(s.ctx, s.Runtime)
	}
	if err != nil {
		return model.Source{}, err
	}
	spec := model.MachineSpec{
		Runtime: s.Runtime, Arch: s.arch(), Image: made.Digest, Size: template.Size,
		Env: made.Env, User: made.User, Workdir: made.Workdir,
		StartCmd: template.StartCmd, ReadyCmd: template.ReadyCmd,
	}
	// The same recipe has the same id at every start, so its memory snapshot is found again.
	buildID := uuid.NewSHA1(uuid.Nil, fmt.Append(nil, template.Name, spec))
	source := model.Source{TemplateID: template.Name, Alias: template.Name, BuildID: buildID.String(), Spec: spec}
	output := build.NewOutput(func(build.Line) {}, build.StageFinalize)
	// A host that is full just now does not fail the template.
	err = s.Warmer.Warm(s.ctx, source, output)
	if err != nil && !apierr.Is(err, apierr.Unavailable) && !errors.Is(err, syscall.ENOSPC) {
		return model.Source{}, &build.Failure{
			What: "a first sandbox (`cubby doctor` may say why)", Err: err, Output: output.End(),
		}
	}
	size, chosen := s.chosenPoolSize(template.names()...)
	if !chosen {
		size = s.PoolSize
	}
	s.setPools(source, append(s.sizedPoolsOf(template.names()...), SizedPool{Count: size}))
	return source, nil
}

func (s *Service) imageOf(template *builtIn) (image.Image, error) {
	if template.Name == Base {
		options := s.baseOptions()
		return s.shareImage(template, options.Key(), func() (image.Image, error) {
			return base.Build(s.ctx, s.Images, options, template.report)
		})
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

func (s *Service) buildOn(from model.Source, template *builtIn) (image.Image, error) {
	key := template.cacheKey(from)
	if made, ok := s.Images.Lookup(project.Default, key); ok {
		return made, nil
	}
	if err := s.Artifacts.Fetch(s.ctx, from.Spec); err != nil {
		return image.Image{}, err
	}
	made, err := s.runner().Build(s.ctx, build.Job{
		Project: project.Default, From: imageIn(from.Spec), Steps: template.Steps,
		Runtime: s.Runtime, Size: template.Size, Settings: model.Settings{Network: model.Network{HostSources: true}},
		Background: func() bool { return !template.requested.Load() },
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
	return build.Runner{Images: s.Images, Artifacts: s.Artifacts, Host: s.Host}
}

func imageIn(spec model.MachineSpec) image.Image {
	return image.Image{Digest: spec.Image, Env: spec.Env, User: spec.User, Workdir: spec.Workdir}
}

func (t *builtIn) cacheKey(from model.Source) string {
	return fmt.Sprint("built-in ", imageIn(from.Spec), build.Fingerprint(t.Steps...))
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
	_, ok := s.Images.Lookup(project.Default, key)
	if !ok && s.Cluster != nil {
		_, err := s.sharedImage(key)
		ok = err == nil
	}
	return ok
}
