package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/blockdev"
	"cubby/internal/storage/db"
)

// records is one kind of record, and how to check what it names.
type records[Record any, Names comparable] struct {
	kind rest.FindingKind
	// list returns the project and the key of each.
	list func(context.Context) ([][2]string, error)
	read func(ctx context.Context, project, key string) (Record, error)
	// names is the part of a record that says what is stored for it.
	names func(Record) Names
	check func(context.Context, Record) []outcome
	// describe, if it is set, returns a better name than the key.
	describe func(Record, *rest.Finding)
}

func (k records[Record, Names]) checkAll(ctx context.Context, r *run) error {
	all, err := k.list(ctx)
	for i := 0; i < len(all) && ctx.Err() == nil; i++ {
		k.checkOne(ctx, r, all[i][0], all[i][1])
	}
	return err
}

func (k records[Record, Names]) checkOne(ctx context.Context, r *run, project, key string) {
	object := rest.Finding{Kind: k.kind, Project: project, Name: key}
	record, err := k.read(ctx, project, key)
	for err == nil && ctx.Err() == nil {
		if k.describe != nil {
			k.describe(record, &object)
		}
		checked, outcomes := k.names(record), k.check(ctx, record)
		if slices.ContainsFunc(outcomes, func(each outcome) bool { return each.status != "" }) {
			if record, err = k.read(ctx, project, key); err != nil || k.names(record) != checked {
				continue
			}
		}
		r.note(object, outcomes...)
		return
	}
	if errors.Is(err, db.ErrDamaged) && k.describe != nil {
		k.describe(record, &object)
	}
	if err != nil && r.shared && !errors.Is(err, db.ErrNotFound) {
		r.note(object, unreadable(fmt.Errorf("its record cannot be read: %w", err)))
	}
}

func (r *run) sandboxes(ctx context.Context) error {
	names := func(record model.Sandbox) parts {
		named := partsOf(record.Spec)
		named.binary = cmp.Or(record.MachineBinary, named.binary)
		// A running machine's files may not have been uploaded yet.
		named.inBucket = named.snapshot.ID != ""
		return named
	}
	return records[model.Sandbox, parts]{
		kind: rest.FindingKindSandbox, list: r.DB.SandboxOwners, names: names,
		read: func(ctx context.Context, _, id string) (model.Sandbox, error) { return r.DB.Sandbox(ctx, id) },
		check: func(ctx context.Context, record model.Sandbox) []outcome {
			if record.State == model.Starting {
				return nil
			}
			return r.parts(ctx, names(record))
		},
	}.checkAll(ctx, r)
}

func (r *run) builds(ctx context.Context) error {
	return records[model.Build, parts]{
		kind: rest.FindingKindTemplate, list: r.DB.BuildOwners, read: r.DB.Build,
		names: func(build model.Build) parts { return partsOf(build.Spec) },
		check: func(ctx context.Context, build model.Build) []outcome {
			r.sources = append(r.sources, build.Source())
			return r.parts(ctx, partsOf(build.Spec))
		},
		describe: func(build model.Build, object *rest.Finding) {
			object.Name = build.Template.Name + ":" + build.Tag
			if build.Template.Kind == model.KindSnapshot {
				object.Kind = rest.FindingKindSnapshot
			}
		},
	}.checkAll(ctx, r)
}

func (r *run) builtIns(ctx context.Context) error {
	for _, source := range r.Templates.ReadyBuiltIns() {
		r.sources = append(r.sources, source)
		r.note(rest.Finding{Kind: rest.FindingKindTemplate, Name: source.TemplateID}, r.parts(ctx, partsOf(source.Spec))...)
	}
	return nil
}

func (r *run) volumes(ctx context.Context) error {
	return records[model.Volume, model.Volume]{
		kind: rest.FindingKindVolume, list: r.DB.VolumeOwners, read: r.DB.Volume,
		names: func(record model.Volume) model.Volume { return record },
		check: func(ctx context.Context, record model.Volume) []outcome {
			switch {
			case r.Cluster == nil || record.Node == r.Cluster.ID:
				err := r.Volumes.Verify(ctx, record.ID)
				return []outcome{classify(err, errors.Is(err, blockdev.ErrDamaged)).onDisk()}
			case record.Node == "":
				return []outcome{r.inBucket(ctx, "its disk", record.OffloadedAs, true)}
			case r.shared:
				return []outcome{classify(r.Cluster.Alive(ctx, record.Node), false)}
			}
			return nil
		},
	}.checkAll(ctx, r)
}

func (r *run) tasks(ctx context.Context) error {
	return records[model.Task, string]{
		kind: rest.FindingKindTask, list: r.DB.TaskOwners, read: r.DB.Task,
		// Events are only ever added, so only a deletion can pass for damage.
		names: func(record model.Task) string { return record.ID },
		check: func(ctx context.Context, record model.Task) []outcome {
			return []outcome{unreadable(r.Tasks.Verify(ctx, r.DB, record))}
		},
	}.checkAll(ctx, r)
}
