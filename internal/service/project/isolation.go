package project

import (
	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// CheckRuntime is for work that no profile binds. It goes by the project and not
// by the key, since a project's admins can run code in whatever an operator makes there.
func CheckRuntime(project, name string) error {
	if name == model.Container && project != Default {
		return apierr.New(apierr.Forbidden, "the runtime %s shares the host's kernel, "+
			"so only the project %s may use it without a profile that names it; ask for the runtime %s",
			name, Default, model.GVisor).WithCode("runtime_forbidden")
	}
	return nil
}
