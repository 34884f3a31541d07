package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"cubby/internal/client"
	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db"
	"cubby/internal/util/ids"
)

func measureRecords(ctx context.Context, r *rig) ([]Row, error) {
	const few = 100
	many := max(r.scaled(10_000), few)
	var trials []trial
	for _, count := range []int{many, few} {
		s, err := r.serverWithPaused(ctx, count)
		if err != nil {
			return nil, err
		}
		trials = append(trials,
			s.pooled(ctx, "base", func(*client.Sandbox) error { return nil }),
			timed(func() error {
				_, err := s.Newest(ctx)
				return err
			}))
	}
	samples, err := interleave(ctx, r.Rounds, trials...)
	if err != nil {
		return nil, err
	}
	work, against := fmt.Sprintf("%d paused on record: ", many), fmt.Sprintf("the same with %d", few)
	return []Row{
		compare(work+"create", samples[0], against, samples[2], 1.2),
		compare(work+"list a page", samples[1], against, samples[3], 1.2),
	}, nil
}

// serverWithPaused pauses one sandbox and copies its record while the server is
// stopped. Pausing them all would take an hour and 100 GB.
func (r *rig) serverWithPaused(ctx context.Context, count int) (*server, error) {
	s, err := r.startServer(ctx, "--pool-size=1")
	if err != nil {
		return nil, err
	}
	original, err := s.create(ctx, false)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.Pause(ctx, original.ID, rest.PauseRequest{}), s.stop()); err != nil {
		return nil, err
	}
	records, err := db.Open(ctx, filepath.Join(s.dataDir, db.FileName))
	if err != nil {
		return nil, err
	}
	record, err := records.Sandbox(ctx, original.ID)
	for made := 1; made < count && err == nil; made++ {
		record.ID, record.StartedAt = ids.New(), record.StartedAt.Add(-time.Second)
		err = errors.Join(records.InsertSandbox(ctx, record),
			records.AddEvents(ctx, record, model.Event{
				At: record.StartedAt, Level: "info", Kind: "paused", Message: "Paused with its memory",
			}))
	}
	if err := errors.Join(err, records.Close()); err != nil {
		return nil, err
	}
	if err := s.start(ctx); err != nil {
		return nil, err
	}
	return s, s.awaitPools(ctx)
}
