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

// checkRuntime rejects a runtime that the project may not use, or that this host cannot run.
func (s *Service) checkRuntime(ctx context.Context, projectID, name string) error {
	if err := project.CheckRuntime(projectID, name); err != nil {
		return err
	}
	return s.Runtimes.Check(ctx, name)
}

// precheckRuntime rejects now what chooseRuntime would reject later. The build reports any other problem with the origin.
func (s *Service) precheckRuntime(ctx context.Context, record model.Attempt, plan Plan) error {
	projectID, name := record.Template.Project, record.Runtime
	if name == "" && plan.FromTemplate != "" && s.builtInNamed(projectID, plan.FromTemplate) == nil {
		origin, _ := s.Resolve(ctx, projectID, plan.FromTemplate)
		name = origin.Spec.Runtime
	}
	return s.checkRuntime(ctx, projectID, cmp.Or(name, s.Runtime))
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
