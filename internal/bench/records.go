package bench

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db"
	"cubby/internal/util/ids"
)

func measureRecords(r *rig) {
	const few = 100
	many := max(r.scaled(10_000), few)
	var trials []trial
	for _, count := range []int{many, few} {
		s := r.serverWithPaused(count)
		trials = append(trials, s.firstUse(rest.NewSandbox{}, func(box) {}), timed(func() { must(s.Newest(r.ctx)) }))
	}
	samples := r.interleave(r.Rounds, trials...)
	work, against := fmt.Sprintf("%d paused on record: ", many), fmt.Sprintf("the same with %d", few)
	r.report(
		compare(work+"create", samples[0], against, samples[2], 1.2),
		compare(work+"list a page", samples[1], against, samples[3], 1.2))
}

// serverWithPaused pauses one sandbox and copies its record while the server is
// stopped. Pausing them all would take an hour and 100 GB.
func (r *rig) serverWithPaused(count int) *server {
	s := r.startServer("--pool-size=1")
	original := s.create()
	original.pause()
	check(s.stop())
	records := must(db.Open(r.ctx, filepath.Join(s.dataDir, db.FileName)))
	record, err := records.Sandbox(r.ctx, original.ID)
	for made := 1; made < count && err == nil; made++ {
		record.ID, record.StartedAt = ids.New(), record.StartedAt.Add(-time.Second)
		paused := model.Event{At: record.StartedAt, Level: "info", Kind: "paused", Message: "Paused with its memory"}
		err = errors.Join(records.InsertSandbox(r.ctx, record), records.AddEvents(r.ctx, record, paused))
	}
	check(err, records.Close())
	s.start()
	s.awaitPools()
	return s
}
