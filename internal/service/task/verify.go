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

// Verify compares a task's artifacts with their digests. Events have no digest, and are only read.
// The records are the database that the task was read from, which may be a backup's copy.
func (s *Service) Verify(ctx context.Context, records *db.Store, task model.Task) error {
	_, err := eventLog{records, s.Blobs}.read(ctx, task, 0, func(rest.TaskEvent) error { return nil })
	if err != nil {
		err = fmt.Errorf("its output cannot be read: %w", err)
	}
	_, inputErr := records.TaskInput(ctx, task.ID)
	_, sessionErr := records.TaskSession(ctx, task.Project, task.Owner, task.Session)
	for _, problem := range []error{inputErr, sessionErr} {
		if errors.Is(problem, db.ErrDamaged) {
			err = errors.Join(err, problem)
		}
	}
	if !task.Ended() {
		// Another attempt may be replacing the artifacts.
		return err
	}
	for _, artifact := range task.Outcome.Artifacts {
		if problem := s.verifyArtifact(ctx, task, artifact); problem != nil {
			err = errors.Join(err, fmt.Errorf("artifact %.200q: %w", artifact.Path, problem))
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
