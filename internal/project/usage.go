package project

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"cubby/internal/store"
	"cubby/internal/wait"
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
func (p Prices) Cost(used store.Usage) float64 {
	return (used.CPUSeconds*p.CPUHour + used.MemoryGBSeconds*p.MemoryGBHour + used.StorageGBSeconds*p.StorageGBMonth/hoursInMonth) / 3600
}

// Books keeps the projects' usage current, and their audit logs within bounds.
type Books struct {
	Prices  Prices
	store   *store.Store
	cancel  context.CancelFunc
	keeping sync.WaitGroup
}

// OpenBooks starts the keeping, which is done whenever onDuty says so.
func OpenBooks(records *store.Store, prices Prices, auditRetention time.Duration, onDuty func() bool) *Books {
	ctx, cancel := context.WithCancel(context.Background())
	b := &Books{Prices: prices, store: records, cancel: cancel}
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
func (b *Books) Close() error {
	b.cancel()
	b.keeping.Wait()
	return nil
}

// Usage adds up the hours from one time until another, for each project and
// period. Period gives the start of an hour's. An empty project means all.
func (b *Books) Usage(ctx context.Context, project string, from, to time.Time, period func(time.Time) time.Time) ([]store.Usage, error) {
	if err := b.store.Meter(ctx, time.Now()); err != nil {
		return nil, err
	}
	hours, err := b.store.UsageHours(ctx, project, from, to)
	var sums []store.Usage
	for _, hour := range hours {
		start := period(hour.Hour)
		if n := len(sums); n == 0 || sums[n-1].Project != hour.Project || !sums[n-1].Hour.Equal(start) {
			sums = append(sums, store.Usage{Project: hour.Project, Hour: start})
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
