package project

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/wait"
)

const (
	meterInterval = time.Minute
	pruneInterval = time.Hour
	// maxSetbacks is how many refusals and failures a project's audit log keeps.
	maxSetbacks = 100_000
	// hoursInMonth is a twelfth of a year.
	hoursInMonth = 730
)

// Prices are in whatever currency the operator thinks in.
type Prices struct {
	CPUHour, MemoryGBHour, StorageGBMonth float64
}

// Cost prices what was used.
func (p Prices) Cost(used model.Usage) float64 {
	return (used.CPUSeconds*p.CPUHour + used.MemoryGBSeconds*p.MemoryGBHour + used.StorageGBSeconds*p.StorageGBMonth/hoursInMonth) / 3600
}

// Metering keeps the projects' usage current, and their audit logs within bounds.
type Metering struct {
	Prices  Prices
	store   *db.Store
	cancel  context.CancelFunc
	keeping sync.WaitGroup
}

// StartMetering starts the keeping, which is done whenever onDuty says so.
func StartMetering(records *db.Store, prices Prices, auditRetention time.Duration, onDuty func() bool) *Metering {
	ctx, cancel := context.WithCancel(context.Background())
	b := &Metering{Prices: prices, store: records, cancel: cancel}
	b.keeping.Go(func() {
		var pruned time.Time
		wait.NowAndEvery(ctx, meterInterval, func() {
			var err error
			if onDuty() {
				err = records.Meter(ctx, time.Now())
			}
			if onDuty() && time.Since(pruned) > pruneInterval {
				pruned, err = time.Now(), errors.Join(err, records.PruneAudit(ctx, time.Now().Add(-auditRetention), maxSetbacks))
			}
			if err != nil && ctx.Err() == nil {
				slog.Error("cannot keep the books; will try again", "error", err)
			}
		})
	})
	return b
}

// Close stops the keeping. What is not metered yet is on record for the next start.
func (b *Metering) Close() error {
	b.cancel()
	b.keeping.Wait()
	return nil
}

// Usage adds up the hours from one time until another, for each project and
// period. Period gives the start of an hour's. An empty project means all.
func (b *Metering) Usage(ctx context.Context, project string, from, to time.Time, period func(time.Time) time.Time) ([]model.Usage, error) {
	if err := b.store.Meter(ctx, time.Now()); err != nil {
		return nil, err
	}
	hours, err := b.store.UsageHours(ctx, project, from, to)
	var sums []model.Usage
	for _, hour := range hours {
		start := period(hour.Hour)
		if n := len(sums); n == 0 || sums[n-1].Project != hour.Project || !sums[n-1].Hour.Equal(start) {
			sums = append(sums, model.Usage{Project: hour.Project, Hour: start})
		}
		sum := &sums[len(sums)-1]
		sum.Starts += hour.Starts
		sum.RunningSeconds += hour.RunningSeconds
		sum.CPUSeconds += hour.CPUSeconds
		sum.MemoryGBSeconds += hour.MemoryGBSeconds
		sum.StorageGBSeconds += hour.StorageGBSeconds
	}
	return sums, err
}
