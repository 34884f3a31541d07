package escalation

import (
	"context"
	"errors"
	"io"

	"cubby/internal/host/workdir"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

const maxCopiedBytes = 1 << 30

// copyFiles streams from one agent to the other, so the host follows no path and keeps no copy.
func (s *Service) copyFiles(ctx context.Context, e model.Escalation, granted model.Sandbox) error {
	if len(e.Files) == 0 {
		return nil
	}
	from, fromErr := s.rootOf(ctx, e.Project, e.SourceSandbox)
	to, toErr := s.rootOf(ctx, e.Project, granted.ID)
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	// One byte more tells a file that just fits from one that was cut.
	budget := &io.LimitedReader{N: maxCopiedBytes + 1}
	for _, file := range e.Files {
		if err := copyFile(ctx, from, to, file, budget); err != nil {
			return apierr.New(apierr.Failed, "cannot copy %.200q: %w", file, err)
		}
	}
	return nil
}

func (s *Service) rootOf(ctx context.Context, project, id string) (root workdir.Dir, err error) {
	record, err := s.Sandboxes.Get(ctx, project, id)
	if err == nil {
		root.Agent, err = s.Sandboxes.Agent(ctx, record)
	}
	return root, err
}

func copyFile(ctx context.Context, from, to workdir.Dir, file string, budget *io.LimitedReader) error {
	content, err := from.Open(ctx, file)
	if err != nil {
		return err
	}
	defer content.Close()
	budget.R = content
	if err = to.Put(ctx, file, budget); err == nil && budget.N == 0 {
		err = errors.New("the files are over the limit of 1 GiB in all")
	}
	return err
}
