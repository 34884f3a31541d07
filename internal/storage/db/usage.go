package db

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"cubby/internal/model"
)

type projectHour struct {
	project string
	hour    int64
}

// ledger accumulates the usage to be added to usage_hours.
type ledger map[projectHour]*model.Usage

func (l ledger) at(project string, micros int64) *model.Usage {
	key := projectHour{project, micros - micros%time.Hour.Microseconds()}
	if l[key] == nil {
		l[key] = &model.Usage{}
	}
	return l[key]
}

// spread calls add for each hour's part of a stretch of time.
func (l ledger) spread(project string, from, to int64, add func(hour *model.Usage, seconds float64)) {
	for hour := time.Hour.Microseconds(); from < to; {
		next := min(to, from-from%hour+hour)
		add(l.at(project, from), float64(next-from)/1e6)
		from = next
	}
}

// Meter brings every project's usage up to now, and deletes the runs that no quota looks at any more.
func (s *Store) Meter(ctx context.Context, now time.Time) error {
	ctx = asMaintenance(ctx)
	var sandboxIDs []string
	stored := map[string]int64{}
	err := s.read(ctx, func(db querier) error {
		projects, err := collect(db, scanValue[string], `SELECT id FROM projects WHERE deleted_at IS NULL`)
		for i := 0; err == nil && i < len(projects); i++ {
			stored[projects[i]], err = storedBytes(db, projects[i])
		}
		if err == nil {
			sandboxIDs, err = collect(db, scanValue[string], `SELECT DISTINCT sandbox_id FROM runs WHERE NOT settled
				ORDER BY sandbox_id`)
		}
		return err
	})
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(sandboxIDs, batchRows) {
		if err := s.charge(ctx, func(tx txn, used ledger) error {
			return meterRuns(tx, used, now.UnixMicro(), batch[0], batch[len(batch)-1])
		}); err != nil {
			return err
		}
	}
	return s.charge(ctx, func(tx txn, used ledger) error {
		// A suspended sandbox's last run holds its share of the quota.
		err := tx.exec(`DELETE FROM runs WHERE project IN (SELECT id FROM projects) AND asked_at < $1 AND settled
			AND sandbox_id NOT IN (SELECT id FROM sandboxes WHERE state = 'suspended')`,
			now.Add(-longestWindow).UnixMicro())
		if err != nil {
			return err
		}
		return meterStorage(tx, used, stored, now.UnixMicro())
	})
}

// charge adds the usage that measure finds, in the same transaction that marks it as metered.
func (s *Store) charge(ctx context.Context, measure func(txn, ledger) error) error {
	return s.writeLazily(ctx, func(tx txn) error {
		used := ledger{}
		if err := tx.advisoryLock("meter"); err != nil {
			return err
		}
		if err := measure(tx, used); err != nil {
			return err
		}
		for key, more := range used {
			err := tx.exec(`INSERT INTO usage_hours AS u
				(project, hour, starts, running_seconds, cpu_seconds, memory_gb_seconds, storage_gb_seconds)
				VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (project, hour) DO UPDATE
				SET starts = u.starts + $3, running_seconds = u.running_seconds + $4, cpu_seconds = u.cpu_seconds + $5,
				memory_gb_seconds = u.memory_gb_seconds + $6, storage_gb_seconds = u.storage_gb_seconds + $7`,
				key.project, key.hour, more.Starts, more.RunningSeconds, more.CPUSeconds, more.MemoryGBSeconds,
				more.StorageGBSeconds)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// meterRuns marks and reads in one statement, so that it misses no run that starts or ends meanwhile. The mark never
// moves back, so nothing is counted twice if the clock does.
func meterRuns(tx txn, used ledger, now int64, firstID, lastID string) error {
	_, err := collect(tx, func(rows *sql.Rows, _ *struct{}) error {
		var project string
		var cpus, memoryMB float64
		var newStart bool
		var from, to int64
		if err := rows.Scan(&project, &cpus, &memoryMB, &newStart, &from, &to); err != nil {
			return err
		}
		if newStart {
			used.at(project, from).Starts++
		}
		used.spread(project, from, to, func(hour *model.Usage, seconds float64) {
			hour.RunningSeconds += seconds
			hour.CPUSeconds += seconds * cpus
			hour.MemoryGBSeconds += seconds * memoryMB / 1024
		})
		return nil
	}, `UPDATE runs SET settled = ended_at IS NOT NULL, metered_from = metered_to,
		metered_to = CASE WHEN coalesce(metered_to, started_at) > $1 THEN coalesce(metered_to, started_at) ELSE $1 END
		WHERE sandbox_id BETWEEN $2 AND $3 AND NOT settled AND started_at IS NOT NULL
		RETURNING project, cpus, memory_mb, is_start AND metered_from IS NULL,
			coalesce(metered_from, started_at), coalesce(ended_at, $1)`, now, firstID, lastID)
	return err
}

// meterStorage assumes that the current storage has been in use since the last metering.
func meterStorage(tx txn, used ledger, stored map[string]int64, now int64) error {
	var from int64
	if err := tx.QueryRow(`SELECT coalesce(metered_to, $1) FROM storage_meter`, now).Scan(&from); err != nil {
		return err
	}
	for project, bytes := range stored {
		if bytes > 0 {
			used.spread(project, from, now, func(hour *model.Usage, seconds float64) {
				hour.StorageGBSeconds += seconds * float64(bytes) / (1 << 30)
			})
		}
	}
	return tx.exec(`UPDATE storage_meter SET metered_to = $1`, max(from, now))
}

// UsageHours lists, by project and then time, the hours that begin from one time until before another. An empty project
// means all.
func (s *Store) UsageHours(ctx context.Context, project string, from, to time.Time) ([]model.Usage, error) {
	match := matching("hour >= ? AND hour < ?", from.UnixMicro(), to.UnixMicro())
	match.addUnlessEmpty("project = ?", project)
	return queryAll(ctx, s, func(rows *sql.Rows, u *model.Usage) error {
		return rows.Scan(&u.Project, asTime{&u.Hour}, &u.Starts, &u.RunningSeconds, &u.CPUSeconds, &u.MemoryGBSeconds,
			&u.StorageGBSeconds)
	}, `SELECT project, hour, starts, running_seconds, cpu_seconds, memory_gb_seconds, storage_gb_seconds
		FROM usage_hours`+match.where()+` ORDER BY project, hour`, match.args...)
}
