package template

import (
	"cmp"
	"context"
	"fmt"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template/build"
)

// checkRuntime refuses one under which a project's steps or start command may not, or cannot, run on this host.
func (s *Service) checkRuntime(ctx context.Context, projectID, name string) error {
	if err := project.CheckRuntime(projectID, name); err != nil {
		return err
	}
	return s.Runtimes.Check(ctx, name)
}

// foreseeRuntime refuses at once what chooseRuntime would. Any other trouble with the origin is the build's to report.
func (s *Service) foreseeRuntime(ctx context.Context, record model.Attempt, plan Plan) error {
	projectID, name := record.Template.Project, record.Runtime
	if name == "" && plan.FromTemplate != "" && s.builtInNamed(projectID, plan.FromTemplate) == nil {
		origin, _ := s.Resolve(ctx, projectID, plan.FromTemplate)
		name = origin.Spec.Runtime
	}
	return s.checkRuntime(ctx, projectID, cmp.Or(name, s.Runtime))
}

// chooseRuntime gives the one that was asked for, or else the origin's.
func (s *Service) chooseRuntime(ctx context.Context, a *attempt, origin model.MachineSpec) (string, error) {
	name := cmp.Or(a.Runtime, origin.Runtime)
	if err := s.checkRuntime(ctx, a.Template.Project, name); err != nil {
		return "", err
	}
	if name != s.Runtime {
		a.log.info(build.StageBase, "Building under the runtime "+name)
	}
	// A built-in template runs only Cubby's own recipe, and an image has run nothing here.
	if from := a.plan.FromTemplate; from != "" && s.builtInNamed(a.Template.Project, from) == nil && sandbox.IsWeaker(origin.Runtime, name) {
		a.log.add(build.Line{Stage: build.StageBase, Level: "warn", Text: fmt.Sprintf("The files of %s were made under the weaker runtime %s", from, origin.Runtime)})
	}
	return name, nil
}
