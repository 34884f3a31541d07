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
		Runtime: s.Runtime, Arch: s.arch(), Image: made.Digest, Size: template.size,
		Env: made.Env, User: made.User, Workdir: made.Workdir,
	}
	// The same recipe has the same id at every start, so its memory snapshot is found again.
	buildID := uuid.NewSHA1(uuid.Nil, fmt.Append(nil, template.name, spec))
	source := model.Source{TemplateID: template.name, Alias: template.name, BuildID: buildID.String(), Spec: spec}
	err = s.warm(source, "a first sandbox (`cubby doctor` may say why)")
	// A host that is full just now does not fail the template.
	if err != nil && !apierr.Is(err, apierr.Unavailable) && !errors.Is(err, syscall.ENOSPC) {
		return model.Source{}, err
	}
	s.setPools(source, append(s.sizedPoolsOf(template.names()...), s.ownPool(template)))
	return source, nil
}

func (s *Service) imageOf(template *builtIn) (_ image.Image, err error) {
	var from model.Source
	if template.name != Base {
		if s.Healthy() != nil {
			template.report("Waiting for the template " + Base)
		}
		if from, err = s.await(s.ctx, s.builtIns[Base]); err != nil {
			return image.Image{}, err
		}
	}
	if s.Cluster != nil {
		return s.shareImage(template, from)
	}
	return s.buildImage(template, from)
}

func (s *Service) baseOptions() base.Options {
	return base.Options{Project: project.Default, OCIImage: s.BaseImage}
}

// buildImage makes a template's image on this host, unless it is cached. From is base, which itself needs none.
func (s *Service) buildImage(template *builtIn, from model.Source) (image.Image, error) {
	if template.name == Base {
		return base.Build(s.ctx, s.Images, s.baseOptions(), template.report)
	}
	key := s.cacheKey(template, from)
	if made, ok := s.Images.Lookup(project.Default, key); ok {
		return made, nil
	}
	if err := s.Artifacts.Fetch(s.ctx, from.Spec); err != nil {
		return image.Image{}, err
	}
	made, err := s.runner().Build(s.ctx, build.Job{
		Project: project.Default, From: imageIn(from.Spec), Steps: template.steps,
		Runtime: s.Runtime, Size: template.size, Settings: model.Settings{Network: model.Network{HostSources: true}},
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

func (s *Service) cacheKey(template *builtIn, from model.Source) string {
	if template.name == Base {
		return s.baseOptions().Key()
	}
	return fmt.Sprint("built-in ", imageIn(from.Spec), build.Fingerprint(template.steps...))
}

// isBuilt reports whether the image store, or the cluster, has a recipe's image.
func (s *Service) isBuilt(template *builtIn) bool {
	from, err := s.builtIns[Base].sourceIfReady()
	if err != nil && template.name != Base {
		return false
	}
	key := s.cacheKey(template, from)
	_, ok := s.Images.Lookup(project.Default, key)
	if !ok && s.Cluster != nil {
		_, err := s.sharedImage(key)
		ok = err == nil
	}
	return ok
}
