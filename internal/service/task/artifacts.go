package task

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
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

// artifactKey hashes the name, which the sandbox chose, so that it never becomes a path on the host.
func artifactKey(task model.Task, name string) string {
	return fmt.Sprintf("%s/%x", artifactsFolder(task), sha256.Sum256([]byte(name)))
}

// artifactVersions returns the versions of the files that match the patterns before the command has run.
func artifactVersions(ctx context.Context, dir workdir.Dir, patterns []string) (map[string]string, error) {
	names, missed := dir.Find(ctx, patterns)
	for _, each := range missed {
		if each.Reason != workdir.NoMatch {
			return nil, fmt.Errorf("artifact %.200q: %s", each.Path, each.Reason)
		}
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

// collector stores the artifacts of one attempt.
type collector struct {
	*run
	dir       workdir.Dir
	artifacts []model.TaskArtifact
	bytes     int64
	// problem is the first thing that was found wrong.
	problem *failure
}

// collect stores every artifact that it can, and compares them with what is expected.
func (c *collector) collect(ctx context.Context) error {
	in, err := c.input()
	if err != nil {
		return err
	}
	for _, pattern := range in.Artifacts {
		if err := c.collectPattern(ctx, pattern); err != nil {
			return err
		}
	}
	if c.problem != nil {
		// The task is at fault only if the sandbox was reachable.
		return c.dir.Agent.Ping(ctx)
	}
	for _, expectation := range in.Expect {
		if err := c.check(ctx, expectation); err != nil {
			return err
		}
	}
	return nil
}

func (c *collector) reject(code, name, format string, args ...any) {
	if c.problem == nil {
		c.problem = fail(code, "artifact %.200q: %s", name, fmt.Sprintf(format, args...))
	}
}

func (c *collector) collectPattern(ctx context.Context, pattern string) error {
	names, missed := c.dir.Find(ctx, []string{pattern})
	for _, each := range missed {
		c.reject(artifactMissing, pattern, "%s", each.Reason)
	}
	written := false
	for _, name := range names {
		if before, existed := c.task.Stale[name]; existed {
			version, err := c.dir.Version(ctx, name)
			if err != nil {
				c.reject(artifactMissing, name, "it cannot be read: %v", err)
			}
			if err != nil || version == before {
				continue
			}
		}
		written = true
		if _, stored := findArtifact(c.artifacts, name); !stored {
			if err := c.store(ctx, name); err != nil {
				return err
			}
		}
	}
	if !written {
		c.reject(artifactMissing, pattern, "it was there before the command, which did not write it")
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

var errArtifactsTooLarge = errors.New("the artifacts are too large")

func (c *collector) store(ctx context.Context, name string) error {
	if len(c.artifacts) == workdir.MaxFiles {
		c.reject(artifactsTooLarge, name, "a task may leave %d files at most; make an archive", workdir.MaxFiles)
		return nil
	}
	body, err := c.dir.Open(ctx, name)
	if err != nil {
		c.reject(artifactMissing, name, "it cannot be read: %v", err)
		return nil
	}
	defer body.Close()
	hash := sha256.New()
	source := &limitedReader{from: io.TeeReader(body, hash), limit: c.MaxBytes - c.bytes}
	err = c.Blobs.Put(ctx, artifactKey(c.task, name), source)
	switch {
	case errors.Is(err, errArtifactsTooLarge):
		c.reject(artifactsTooLarge, name, "it takes the artifacts over the limit of %d MB (see --task-storage-mb)",
			c.MaxBytes>>20)
	case source.err != nil:
		c.reject(artifactMissing, name, "it cannot be read: %v", source.err)
	case err != nil:
		return err
	default:
		c.bytes += source.count
		digest := hex.EncodeToString(hash.Sum(nil))
		c.artifacts = append(c.artifacts, model.TaskArtifact{Path: name, Size: source.count, SHA256: digest})
	}
	return nil
}

// limitedReader fails past its limit, and records a read error so that it can be told from a write error.
type limitedReader struct {
	from         io.Reader
	limit, count int64
	err          error
}

func (m *limitedReader) Read(p []byte) (int, error) {
	n, err := m.from.Read(p)
	m.count += int64(n)
	if m.count > m.limit {
		return 0, errArtifactsTooLarge
	}
	if err != nil && !errors.Is(err, io.EOF) {
		m.err = err
	}
	return n, err
}

// check compares the stored copy, which is what the user will download.
func (c *collector) check(ctx context.Context, expectation rest.TaskExpectation) error {
	name := path.Clean(expectation.Artifact)
	switch artifact, stored := findArtifact(c.artifacts, name); {
	case !stored:
		c.reject(artifactMissing, name, "the command wrote no file of that name")
		return nil
	case artifact.Size > maxExpectedBytes:
		c.reject(artifactMismatch, name, "it is over %d MiB, and so too large to compare", maxExpectedBytes>>20)
		return nil
	}
	content, err := c.eventLog.load(ctx, artifactKey(c.task, name))
	if err != nil {
		return err
	}
	if difference := compareJSON(expectation.JSON, content); difference != nil {
		c.reject(artifactMismatch, name, "%v", difference)
	}
	return nil
}
