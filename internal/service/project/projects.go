package project

import (
	"context"
	"errors"
	"strings"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// Default is the project that exists from the first start. Its admins are the server's operators.
const Default = "default"

func Create(ctx context.Context, records *db.Store, name string, quota model.Quota) (model.Project, error) {
	made := model.Project{Name: strings.ToLower(name), Quota: quota, CreatedAt: model.Now()}
	// A leading - would be a flag on a command line, and a formula in a spreadsheet.
	if !ValidName(made.Name) || strings.HasPrefix(made.Name, "-") {
		return made, apierr.New(apierr.Invalid,
			"%.100q cannot name a project: use 1 to %d letters, digits, _ and -, and start with no -", name, longestName)
	}
	err := records.AddProject(ctx, made)
	if errors.Is(err, db.ErrNameTaken) {
		err = apierr.New(apierr.Conflict, "there is, or was, a project named %s; choose another name", made.Name)
	}
	return made, err
}

// Find returns a project, which may be deleted.
func Find(ctx context.Context, records *db.Store, name string) (model.Project, error) {
	if name = strings.ToLower(name); !ValidName(name) {
		return model.Project{}, notFound(name)
	}
	found, err := records.Project(ctx, name)
	if errors.Is(err, db.ErrNotFound) {
		err = notFound(name)
	}
	return found, err
}

// Delete closes a project that is empty, and revokes its keys. Its usage and audit log stay.
func Delete(ctx context.Context, records *db.Store, name string) error {
	found, err := Find(ctx, records, name)
	switch {
	case err != nil:
		return err
	case found.Name == Default:
		return apierr.New(apierr.Invalid, "the project %s holds the server's own key, and cannot be deleted", Default)
	}
	if err = records.DeleteProject(ctx, found.Name); errors.Is(err, db.ErrNotFound) {
		err = notFound(name)
	}
	return err
}

func notFound(name string) error {
	return apierr.New(apierr.NotFound, "project %.100q was not found; `cubby project list` shows the projects", name)
}

// Select returns the caller as it acts in the named project, which only an operator may choose. A deleted project can
// only be read. An empty name changes nothing.
func (k *Keys) Select(ctx context.Context, caller Caller, name string, toRead bool) (Caller, error) {
	if name == "" || strings.EqualFold(name, caller.Project) {
		return caller, nil
	}
	if !caller.Operator {
		return caller, apierr.New(apierr.Forbidden,
			"this key belongs to the project %s; only an admin of the project %s may select another", caller.Project, Default)
	}
	selected, err := Find(ctx, k.store, name)
	if err == nil && selected.Deleted && !toRead {
		err = apierr.New(apierr.NotFound, "project %s has been deleted", selected.Name)
	}
	if err != nil {
		return caller, err
	}
	return caller.visiting(selected.Name), nil
}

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
