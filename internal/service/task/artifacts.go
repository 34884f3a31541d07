package task

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"cubby/internal/host/workdir"
	"cubby/internal/model"
	"cubby/internal/proto/rest"
)

func artifactsFolder(task model.Task) string { return FolderOf(task.Project, task.ID) + "/artifacts" }

// artifactKey keeps a sandbox's choice of names away from the host.
func artifactKey(task model.Task, name string) string {
	return fmt.Sprintf("%s/%x", artifactsFolder(task), sha256.Sum256([]byte(name)))
}

// survey gives the versions of the files that would pass for artifacts before the command has run.
func survey(ctx context.Context, dir workdir.Dir, patterns []string) (map[string]string, error) {
	names, missed := dir.Find(ctx, patterns)
	if i := slices.IndexFunc(missed, isTrouble); i >= 0 {
		return nil, fmt.Errorf("artifact %.200q: %s", missed[i].Path, missed[i].Reason)
	}
	versions := map[string]string{}
	for _, name := range names {
		var err error
		if versions[name], err = dir.Version(ctx, name); err != nil {
			return nil, fmt.Errorf("artifact %.200q: %w", name, err)
		}
	}
	return versions, nil
}

func isTrouble(missed rest.ExecuteOmission) bool { return missed.Reason != workdir.NoMatch }

// collection is the artifacts of one attempt, as they are stored.
type collection struct {
	*run
	dir       workdir.Dir
	artifacts []model.TaskArtifact
	bytes     int64
	// flaw is the first thing that was found wrong.
	flaw *failure
}

// collect stores every artifact that it can, and says what is wrong with them, if anything.
func (r *run) collect(ctx context.Context, dir workdir.Dir) (artifacts []model.TaskArtifact, flaw *failure, err error) {
	in, err := r.input()
	if err != nil {
		return nil, nil, err
	}
	c := &collection{run: r, dir: dir}
	for _, pattern := range in.Artifacts {
		if err := c.gather(ctx, pattern); err != nil {
			return c.artifacts, nil, err
		}
	}
	if c.flaw != nil {
		// The task is at fault only if the sandbox was within reach.
		return c.artifacts, c.flaw, dir.Guest.Ping(ctx)
	}
	for _, expectation := range in.Expect {
		if err := c.check(ctx, expectation); err != nil {
			return c.artifacts, nil, err
		}
	}
	return c.artifacts, c.flaw, nil
}

func (c *collection) fault(code, name, format string, args ...any) {
	c.flaw = cmp.Or(c.flaw, fail(code, "artifact %.200q: %s", name, fmt.Sprintf(format, args...)))
}

func (c *collection) gather(ctx context.Context, pattern string) error {
	names, missed := c.dir.Find(ctx, []string{pattern})
	for _, each := range missed {
		c.fault(artifactMissing, pattern, "%s", each.Reason)
	}
	written := false
	for _, name := range names {
		if before, existed := c.task.Stale[name]; existed {
			version, err := c.dir.Version(ctx, name)
			if err != nil {
				c.fault(artifactMissing, name, "it cannot be read: %v", err)
			}
			if err != nil || version == before {
				continue
			}
		}
		written = true
		if _, stored := findArtifact(c.artifacts, name); !stored {
			if err := c.keep(ctx, name); err != nil {
				return err
			}
		}
	}
	if !written {
		c.fault(artifactMissing, pattern, "it was there before the command, which did not write it")
	}
	return nil
}

func findArtifact(artifacts []model.TaskArtifact, name string) (model.TaskArtifact, bool) {
	i := slices.IndexFunc(artifacts, func(artifact model.TaskArtifact) bool { return artifact.Path == name })
	if i < 0 {
		return model.TaskArtifact{}, false
	}
	return artifacts[i], true
}

var errNoRoom = errors.New("the artifacts are too large")

func (c *collection) keep(ctx context.Context, name string) error {
	if len(c.artifacts) == workdir.MaxFiles {
		c.fault(artifactsTooLarge, name, "a task may leave %d files at most; make an archive", workdir.MaxFiles)
		return nil
	}
	body, err := c.dir.Open(ctx, name)
	if err != nil {
		c.fault(artifactMissing, name, "it cannot be read: %v", err)
		return nil
	}
	defer body.Close()
	hash := sha256.New()
	source := &meter{from: io.TeeReader(body, hash), room: c.MaxBytes - c.bytes}
	switch err := c.Blobs.Put(ctx, artifactKey(c.task, name), source); {
	case errors.Is(err, errNoRoom):
		c.fault(artifactsTooLarge, name, "it takes the artifacts over the limit of %d MB (see --task-storage-mb)", c.MaxBytes>>20)
	case source.err != nil:
		c.fault(artifactMissing, name, "it cannot be read: %v", source.err)
	case err != nil:
		return err
	default:
		c.bytes += source.count
		c.artifacts = append(c.artifacts, model.TaskArtifact{Path: name, Size: source.count, SHA256: fmt.Sprintf("%x", hash.Sum(nil))})
	}
	return nil
}

// meter bounds what is read, and tells the source's failure from the destination's.
type meter struct {
	from        io.Reader
	room, count int64
	err         error
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.from.Read(p)
	if m.count += int64(n); m.count > m.room {
		return 0, errNoRoom
	}
	if err != nil && !errors.Is(err, io.EOF) {
		m.err = err
	}
	return n, err
}

// check looks at the stored copy, which is what the user will get.
func (c *collection) check(ctx context.Context, expectation rest.TaskExpectation) error {
	name := path.Clean(expectation.Artifact)
	switch artifact, stored := findArtifact(c.artifacts, name); {
	case !stored:
		c.fault(artifactMissing, name, "the command wrote no file of that name")
		return nil
	case artifact.Size > maxExpectedBytes:
		c.fault(artifactMismatch, name, "it is over %d MiB, and so too large to compare", maxExpectedBytes>>20)
		return nil
	}
	content, err := c.journal.load(ctx, artifactKey(c.task, name))
	if err != nil {
		return err
	}
	if difference := compareJSON(expectation.JSON, content); difference != nil {
		c.fault(artifactMismatch, name, "%v", difference)
	}
	return nil
}
