package mcp

import (
	"context"
	"errors"
	"fmt"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

type snapshotInput struct {
	target
	Name string `json:"name,omitempty" jsonschema:"A name to use in place of the id. One that is in use moves to the new snapshot"`
}

type saved struct {
	SnapshotID string `json:"snapshotId"`
	SandboxID  string `json:"sandboxId"`
	Memory     bool   `json:"memory" jsonschema:"False if it holds files only"`
}

func (c caller) snapshot(ctx context.Context, in snapshotInput) (saved, error) {
	if _, err := c.info(ctx, in.SandboxID); err != nil {
		return saved{}, err
	}
	snapshot, err := c.api.CreateSnapshot(ctx, in.SandboxID, rest.SnapshotRequest{Name: in.Name})
	return saved{snapshot.SnapshotID, in.SandboxID, snapshot.Memory}, err
}

type forkInput struct {
	target
	Count     int   `json:"count,omitempty" default:"1" min:"1" max:"100"`
	TimeoutMs int64 `json:"timeoutMs,omitempty" jsonschema:"How long each copy lives"`
}

type forked struct {
	SandboxIDs []string `json:"sandboxIds"`
	Errors     []string `json:"errors,omitempty" jsonschema:"Why each of the other copies did not start"`
}

func (c caller) fork(ctx context.Context, in forkInput) (out forked, err error) {
	if _, err := c.running(ctx, in.SandboxID); err != nil {
		return out, err
	}
	results, err := c.api.Fork(ctx, in.SandboxID, rest.ForkRequest{Count: &in.Count, Timeout: lifetime(in.TimeoutMs)})
	for _, result := range results {
		if result.Error != nil {
			out.Errors = append(out.Errors, result.Error.Message)
		} else {
			out.SandboxIDs = append(out.SandboxIDs, result.Sandbox.SandboxID)
		}
	}
	if len(out.SandboxIDs) == 0 && len(out.Errors) > 0 {
		err = errors.New(out.Errors[0])
	}
	return out, err
}

type rollbackInput struct {
	target
	SnapshotID string `json:"snapshotId" jsonschema:"A snapshot's id or name"`
}

func (c caller) rollback(ctx context.Context, in rollbackInput) (confirmation, error) {
	if _, err := c.info(ctx, in.SandboxID); err != nil {
		return confirmation{}, err
	}
	_, err := c.api.Rollback(ctx, in.SandboxID, in.SnapshotID)
	return confirm("Sandbox %s rolled back to %s.", in.SandboxID, in.SnapshotID), err
}

type diffInput struct {
	target
	SnapshotID  string `json:"snapshotId,omitempty" jsonschema:"The snapshot to compare with"`
	Path        string `json:"path,omitempty" jsonschema:"An absolute path: only what lies there"`
	Patch       bool   `json:"patch,omitempty" jsonschema:"Also give a unified diff of text files"`
	Offset      int    `json:"offset,omitempty" jsonschema:"How many changes to skip"`
	PatchOffset int    `json:"patchOffset,omitempty" jsonschema:"The byte of the patch to begin at"`
}

type difference struct {
	Changes []rest.FileChange `json:"changes"`
	pagination
	Patch     string `json:"patch,omitempty"`
	Truncated bool   `json:"truncated,omitempty" jsonschema:"There is more than the server compares at once: narrow the path"`
}

func (c caller) diff(ctx context.Context, in diffInput) (out difference, err error) {
	if _, err := c.info(ctx, in.SandboxID); err != nil {
		return out, err
	}
	options := client.DiffOptions{Since: in.SnapshotID, Path: in.Path, Patch: in.Patch || in.PatchOffset > 0}
	diff, err := c.api.Diff(ctx, in.SandboxID, options)
	out.Changes, out.pagination = page(diff.Changes, in.Offset, identity)
	out.Truncated = diff.Truncated
	out.Patch = truncateWithHint(diff.Patch[min(in.PatchOffset, len(diff.Patch)):], maxStreamBytes, func(kept int) string {
		return fmt.Sprintf("Call again with patchOffset %d, or narrow the path", in.PatchOffset+kept)
	})
	return out, err
}
