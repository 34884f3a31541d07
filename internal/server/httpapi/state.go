package httpapi

import (
	"cmp"
	"net/http"
	"path"
	"slices"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/policy"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/storage/image/changes"
	"cubby/internal/util/apierr"
	"cubby/internal/util/respond"
)

func saveOptions(memory *bool) sandbox.SaveOptions {
	return sandbox.SaveOptions{FilesOnly: isFalse(memory), NeedsMemory: isTrue(memory)}
}

func (s *Services) pause(c *call, body rest.PauseRequest) error {
	request := sandbox.PauseRequest{SaveOptions: saveOptions(body.Memory), RequireAgent: body.RequireHealthyGuest}
	return c.done(s.Sandboxes.Pause(c.Context(), c.project(), c.sandboxID(), request))
}

func (s *Services) fork(c *call, body rest.ForkRequest) error {
	if body.Count == nil {
		body.Count = new(1)
	}
	forks, err := s.Sandboxes.Fork(c.Context(), c.project(), c.sandboxID(), *body.Count, seconds(body.Timeout))
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(forks, func(fork sandbox.Fork) bool { return !apierr.Is(fork.Err, apierr.TooMany) }) {
		return forks[0].Err
	}
	return c.reply(http.StatusCreated, describeAll(forks, func(fork sandbox.Fork) rest.ForkResult {
		if fork.Err != nil {
			return rest.ForkResult{Error: new(respond.Describe(fork.Err))}
		}
		c.detail = cmp.Or(c.detail, "into") + " " + fork.Sandbox.ID
		return rest.ForkResult{Sandbox: new(s.describeAccess(c, fork.Sandbox))}
	}))
}

func (s *Services) createSnapshot(c *call, body rest.SnapshotRequest) error {
	// An error about the sandbox comes before one about the name.
	if _, err := s.Profiles.Copyable(c.Context(), c.project(), c.sandboxID()); err != nil {
		return err
	}
	request, err := s.Templates.NameSnapshot(c.Context(), c.caller, body.Name)
	if err != nil {
		return err
	}
	request.SaveOptions = saveOptions(body.Memory)
	build, err := s.Sandboxes.Snapshot(c.Context(), c.project(), c.sandboxID(), request)
	if err != nil {
		return err
	}
	c.detail = "as " + build.SnapshotID()
	return c.reply(http.StatusCreated, describeSnapshot(build))
}

func (s *Services) listSnapshots(c *call, page db.Page) ([]rest.Snapshot, string, error) {
	builds, next, err := s.Templates.Snapshots(c.Context(), c.caller, c.query("sandboxID"), c.query("name"), page)
	return describeAll(builds, describeSnapshot), next, err
}

func describeSnapshot(build model.Build) rest.Snapshot {
	snapshot := rest.Snapshot{
		SnapshotID: build.SnapshotID(),
		Names:      []string{},
		SandboxID:  build.SourceSandbox,
		CreatedAt:  build.CreatedAt,
		Runtime:    build.Spec.Runtime,
		Memory:     build.Spec.Snapshot.HasMemory(),
	}
	if build.Source().Alias != "" {
		snapshot.Names = append(snapshot.Names, snapshot.SnapshotID)
	}
	return snapshot
}

func (s *Services) rollback(c *call, body rest.RollbackRequest) error {
	if body.SnapshotID == "" {
		return invalid("snapshotID is missing; `cubby snapshot list` shows the snapshots")
	}
	record, err := s.Profiles.RollbackByName(c.Context(), c.project(), c.sandboxID(), body.SnapshotID)
	if err != nil {
		return err
	}
	c.detail = "to " + body.SnapshotID
	return c.reply(http.StatusOK, s.describeSandbox(record))
}

func (s *Services) diff(c *call) error {
	request := sandbox.DiffRequest{Prefix: c.query("path")}
	if request.Prefix != "" && !path.IsAbs(request.Prefix) {
		return invalid("path is %.200q, and must start with /", request.Prefix)
	}
	var err error
	if request.Patch, err = c.boolean("patch", false); err != nil {
		return err
	}
	if request.Since, err = s.diffBaseline(c); err != nil {
		return err
	}
	report, err := s.Sandboxes.Diff(c.Context(), c.project(), c.sandboxID(), request)
	return c.ok(rest.Diff{
		Patch:     report.Patch,
		Truncated: report.Truncated,
		Changes: describeAll(report.Changes, func(change changes.Change) rest.FileChange {
			return rest.FileChange{
				Path: change.Path, Kind: rest.FileChangeKind(change.Kind), Type: change.Type, Size: change.Size,
			}
		}),
	}, err)
}

func (s *Services) diffBaseline(c *call) (*model.MachineSpec, error) {
	if since := c.query("since"); since != "" {
		source, err := s.Templates.ResolveSnapshot(c.Context(), c.project(), since)
		return &source.Spec, cmp.Or(err, policy.CheckOwnSnapshot(c.caller, since, source))
	}
	record, err := s.Sandboxes.Get(c.Context(), c.project(), c.sandboxID())
	if err != nil {
		return nil, err
	}
	return s.Templates.Baseline(c.Context(), record)
}
