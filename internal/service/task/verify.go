package task

import (
	"context"
	"errors"
	"fmt"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db"
	"cubby/internal/util/durable/checksum"
)

// Verify compares a task's artifacts with their digests. Its events have none, and are only read through.
// Records are those that the task was read from, which may be a backup's copy.
func (s *Service) Verify(ctx context.Context, records *db.Store, task model.Task) error {
	_, err := journal{records, s.Blobs}.read(ctx, task, 0, func(rest.TaskEvent) error { return nil })
	if err != nil {
		err = fmt.Errorf("its output cannot be read: %w", err)
	}
	_, inputErr := records.TaskInput(ctx, task.ID)
	_, sessionErr := records.TaskSession(ctx, task.Project, task.Owner, task.Session)
	for _, flaw := range []error{inputErr, sessionErr} {
		if errors.Is(flaw, db.ErrDamaged) {
			err = errors.Join(err, flaw)
		}
	}
	if !task.Ended() {
		// Another attempt may be replacing the artifacts.
		return err
	}
	for _, artifact := range task.Outcome.Artifacts {
		if flaw := s.verifyArtifact(ctx, task, artifact); flaw != nil {
			err = errors.Join(err, fmt.Errorf("artifact %.200q: %w", artifact.Path, flaw))
		}
	}
	return err
}

func (s *Service) verifyArtifact(ctx context.Context, task model.Task, artifact model.TaskArtifact) error {
	content, err := s.Blobs.Open(ctx, artifactKey(task, artifact.Path))
	if err != nil {
		return err
	}
	defer content.Close()
	return checksum.CompareSHA256(ctx, content, artifact.SHA256)
}
