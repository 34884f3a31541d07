package project

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/wait"
	"cubby/internal/util/workgroup"
)

const (
	meterInterval = time.Minute
	pruneInterval = time.Hour
	// maxAuditFailures is how many refused and failed calls a project's audit log keeps.
	maxAuditFailures = 100_000
	// hoursInMonth is a twelfth of a year.
	hoursInMonth = 730
)

// Prices are in whatever currency the operator thinks in.
type Prices struct {
	CPUHour, MemoryGBHour, StorageGBMonth float64
}

func (p Prices) Cost(used model.Usage) float64 {
	storage := used.StorageGBSeconds * p.StorageGBMonth / hoursInMonth
	return (used.CPUSeconds*p.CPUHour + used.MemoryGBSeconds*p.MemoryGBHour + storage) / 3600
}

// Metering keeps the projects' usage current, and their audit logs within bounds.
type Metering struct {
	Prices Prices
	store  *db.Store
	work   *workgroup.Group
}

// StartMetering meters usage and prunes the audit log in the background, whenever isLeader reports true.
func StartMetering(records *db.Store, prices Prices, auditRetention time.Duration, isLeader func() bool) *Metering {
	m := &Metering{Prices: prices, store: records, work: workgroup.New(context.Background())}
	ctx := m.work.Context()
	m.work.Go(func() {
		var pruned time.Time
		wait.NowAndEvery(ctx, meterInterval, func() {
			var err error
			if isLeader() {
				err = records.Meter(ctx, time.Now())
			}
			if isLeader() && time.Since(pruned) > pruneInterval {
				pruned = time.Now()
				err = errors.Join(err, records.PruneAudit(ctx, pruned.Add(-auditRetention), maxAuditFailures))
			}
			if err != nil && ctx.Err() == nil {
				slog.Error("cannot meter usage or prune the audit log; will try again", "error", err)
			}
		})
	})
	return m
}

// Close stops the metering. Usage that is not metered yet stays on record for the next start.
func (m *Metering) Close() error {
	m.work.Close()
	return nil
}

// Usage adds up the hours from one time until another, for each project and period. The function period maps an hour to
// the start of its period. An empty project means all.
func (m *Metering) Usage(
	ctx context.Context, project string, from, to time.Time, period func(time.Time) time.Time,
) ([]model.Usage, error) {
	if err := m.store.Meter(ctx, time.Now()); err != nil {
		return nil, err
	}
	hours, err := m.store.UsageHours(ctx, project, from, to)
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
