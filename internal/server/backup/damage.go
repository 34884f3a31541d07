package backup

import (
	"context"
	"errors"
	"syscall"

	"cubby/internal/storage/artifact"
	"cubby/internal/storage/db"
)

// noteDamage lists in the manifest whatever needs a damaged snapshot, image or Cubby binary. Damaged files are
// included, since a part may still be of use. Those that the disk cannot read are added to skipped.
func (s *Source) noteDamage(ctx context.Context, records *db.Store, manifest *Manifest, skipped map[string]bool) error {
	needs, err := records.FileNeeds(ctx)
	if err != nil {
		return err
	}
	outcomes := map[string]error{"": nil}
	for name := range skipped {
		outcomes[name] = nil
	}
	for _, need := range needs {
		for _, file := range []struct {
			name   string
			verify func(context.Context, string) error
		}{{need.Snapshot, s.Snapshots.Verify}, {need.Image, s.Images.Verify}, {need.Binary, s.Snapshots.VerifyBinary}} {
			if _, known := outcomes[file.name]; !known {
				outcomes[file.name] = file.verify(ctx, file.name)
			}
			switch err := outcomes[file.name]; {
			case errors.Is(err, syscall.EIO):
				skipped[file.name] = true
				manifest.addFlaw("%s: %v, and is left out", need.Owner, err)
			case artifact.IsDamage(err):
				manifest.addFlaw("%s: %v", need.Owner, err)
			case err != nil:
				return err
			}
		}
	}
	return nil
}

// noteDamagedRecords names the sandboxes and templates whose records cannot be read.
func noteDamagedRecords(ctx context.Context, records *db.Store, manifest *Manifest) error {
	sandboxes, sandboxesErr := records.SandboxOwners(ctx)
	builds, buildsErr := records.BuildOwners(ctx)
	for _, each := range sandboxes {
		if _, err := records.Sandbox(ctx, each[1]); err != nil {
			manifest.addFlaw("sandbox %s: %v", each[1], err)
		}
	}
	for _, each := range builds {
		if build, err := records.Build(ctx, each[0], each[1]); err != nil && !errors.Is(err, db.ErrNotFound) {
			manifest.addFlaw("template %s of project %s: %v", build.Template.Name, each[0], err)
		}
	}
	return errors.Join(sandboxesErr, buildsErr)
}

// noteDamagedTasks is noteDamage for tasks, with their records and results.
func (s *Source) noteDamagedTasks(ctx context.Context, records *db.Store, manifest *Manifest, skipped map[string]bool) error {
	tasks, err := records.TaskOwners(ctx)
	for _, each := range tasks {
		task, flaw := records.Task(ctx, each[0], each[1])
		if flaw == nil {
			flaw = s.Tasks.Verify(ctx, records, task)
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(flaw, syscall.EIO):
			skipped[each[1]] = true
			manifest.addFlaw("task %s: %v, and its results are left out", each[1], flaw)
		case flaw != nil:
			manifest.addFlaw("task %s: %v", each[1], flaw)
		}
	}
	return err
}
