package task

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"log/slog"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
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

// download withholds the last bytes of an artifact that is read from start to end, unless it matches its digest.
type download struct {
	io.ReadSeekCloser
	task     string
	artifact model.TaskArtifact
	// hash covers the artifact's first hashed bytes.
	hash             hash.Hash
	position, hashed int64
}

func (s *Service) openArtifact(ctx context.Context, task model.Task, artifact model.TaskArtifact) (io.ReadSeekCloser, error) {
	content, err := s.Blobs.Open(ctx, artifactKey(task, artifact.Path))
	if err != nil {
		return nil, err
	}
	d := &download{ReadSeekCloser: content, task: task.ID, artifact: artifact, hash: sha256.New()}
	size, err := d.Seek(0, io.SeekEnd)
	if err == nil && size != artifact.Size {
		err = d.damaged()
	}
	if err == nil {
		_, err = d.Seek(0, io.SeekStart)
	}
	if err != nil {
		content.Close()
		return nil, err
	}
	return d, nil
}

func (d *download) Seek(offset int64, whence int) (_ int64, err error) {
	d.position, err = d.ReadSeekCloser.Seek(offset, whence)
	return d.position, err
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.ReadSeekCloser.Read(p)
	if d.position == d.hashed {
		d.hash.Write(p[:n])
		d.hashed += int64(n)
	}
	d.position += int64(n)
	if d.hashed >= d.artifact.Size && hex.EncodeToString(d.hash.Sum(nil)) != d.artifact.SHA256 {
		return 0, d.damaged()
	}
	return n, err
}

// damaged also logs the error, since a response that has begun can only be cut short.
func (d *download) damaged() error {
	slog.Error("an artifact is damaged", "task", d.task, "path", d.artifact.Path)
	return apierr.New(apierr.Failed, "artifact %.200q of task %s is damaged: it %w",
		d.artifact.Path, d.task, checksum.ErrMismatch)
}
