package db

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

const (
	// Nobody knows when a sandbox will be killed or a file deleted, so these are guesses.
	retryForRunning = 5 * time.Second
	retryForStorage = time.Minute
	// longestWindow is the window of the quota on starts per day.
	longestWindow = 24 * time.Hour
)

// quotaOf reads a project's quota. Until the transaction ends, no other can delete the project or spend its quota.
func (tx txn) quotaOf(project string) (model.Quota, error) {
	quota, err := readQuota(tx, project, tx.locking(forKeyShare))
	if err == nil && quota != (model.Quota{}) {
		err = tx.advisoryLock("quota " + project)
	}
	return quota, err
}

func readQuota(db querier, project, locking string) (quota model.Quota, err error) {
	err = db.QueryRow(`SELECT quota FROM projects WHERE id = $1 AND deleted_at IS NULL`+locking, project).Scan(asJSON{&quota})
	if errors.Is(err, sql.ErrNoRows) {
		return quota, apierr.New(apierr.NotFound, "project %.64q was not found", project)
	}
	return quota, err
}

func (s *Store) QuotaUsage(ctx context.Context, project string) (held model.QuotaUsage, err error) {
	err = s.read(ctx, func(db querier) (err error) {
		if held, err = running(db, project, ""); err == nil {
			held.StorageBytes, err = storedBytes(db, project)
		}
		return err
	})
	return held, err
}

// running sums a project's runs, except those of one sandbox, whose next run replaces them. A suspended sandbox keeps
// the share of its last run, since it is resumed regardless of the quota.
func running(db querier, project, except string) (held model.QuotaUsage, err error) {
	err = db.QueryRow(`SELECT count(*), coalesce(sum(cpus), 0), coalesce(sum(memory_mb), 0) FROM (
		SELECT sandbox_id, cpus, memory_mb FROM runs WHERE project = $1 AND NOT settled AND ended_at IS NULL
		UNION ALL SELECT sandbox_id, cpus, memory_mb FROM runs
			WHERE sandbox_id IN (SELECT id FROM sandboxes WHERE project = $1 AND `+awake+` AND state = 'suspended')
			AND ended_at IS NOT NULL
			AND asked_at = (SELECT max(asked_at) FROM runs AS later WHERE later.sandbox_id = runs.sandbox_id)
	) AS shares WHERE sandbox_id <> $2`, project, except).Scan(&held.Sandboxes, &held.CPUs, &held.MemoryMB)
	return held, err
}

// storedBytes counts a volume at its full size, which it can reach without asking, and equal builds once.
func storedBytes(db querier, project string) (bytes int64, err error) {
	err = db.QueryRow(`SELECT coalesce(sum(bytes), 0) FROM (
		SELECT sum(stored_bytes) AS bytes FROM sandboxes WHERE project = $1 AND stored_bytes > 0
		UNION ALL SELECT sum(stored_bytes) FROM tasks WHERE project = $1
		UNION ALL SELECT sum(size_mb) * 1048576 FROM volumes WHERE project = $1
		UNION ALL SELECT max(b.stored_bytes) FROM templates t JOIN builds b ON b.template_id = t.id WHERE t.project = $1
		GROUP BY b.image, b.snapshot_id
	) AS parts`, project).Scan(&bytes)
	return bytes, err
}

// CheckStorage refuses a project that has used up its storage.
func (s *Store) CheckStorage(ctx context.Context, project string) error {
	return s.read(ctx, func(db querier) error {
		quota, err := readQuota(db, project, "")
		if err != nil {
			return err
		}
		return admitStorage(quota, db, project, 0)
	})
}

func admitStorage(q model.Quota, db querier, project string, moreBytes int64) error {
	if q.StorageMB == nil {
		return nil
	}
	stored, err := storedBytes(db, project)
	if err != nil || stored+moreBytes <= *q.StorageMB<<20 {
		return err
	}
	return apierr.New(apierr.TooMany, "project %s would store %d MB, over its quota of %d MB; delete paused sandboxes, "+
		"snapshots, templates, volumes or tasks",
		project, (stored+moreBytes+1<<20-1)>>20, *q.StorageMB).WithCode(model.OverQuota).WithRetryAfter(retryForStorage)
}

func admitRun(q model.Quota, db querier, project, sandboxID string, size model.Size) error {
	if q.Sandboxes == nil && q.CPUs == nil && q.MemoryMB == nil {
		return nil
	}
	held, err := running(db, project, sandboxID)
	if err != nil {
		return err
	}
	var over error
	for _, part := range []struct {
		name        string
		limit       *int64
		held, asked int64
	}{
		{"running sandboxes", q.Sandboxes, held.Sandboxes, 1},
		{"CPUs", q.CPUs, held.CPUs, int64(size.CPUs)},
		{"MB of memory", q.MemoryMB, held.MemoryMB, int64(size.MemoryMB)},
	} {
		switch {
		case part.limit == nil:
		case part.asked > *part.limit:
			return apierr.New(apierr.TooMany, "project %s has a quota of %d %s, and this sandbox alone needs %d",
				project, *part.limit, part.name, part.asked).
				WithCode(model.QuotaTooSmall).WithRetryAfter(retryForStorage)
		case part.held+part.asked > *part.limit && over == nil:
			over = apierr.New(apierr.TooMany, "project %s has %d of its %d %s, and needs %d more; "+
				"pause or kill a sandbox, or wait", project, part.held, *part.limit, part.name, part.asked).
				WithCode(model.OverQuota).WithRetryAfter(retryForRunning)
		}
	}
	return over
}

// admitStart looks at sliding windows, and names the one that stays full the longest.
func admitStart(q model.Quota, db querier, project string, now time.Time) (quotaErr error) {
	var longest time.Duration
	for _, window := range []struct {
		name   string
		limit  *int64
		length time.Duration
	}{
		{"a minute", q.StartsPerMinute, time.Minute},
		{"an hour", q.StartsPerHour, time.Hour},
		{"a day", q.StartsPerDay, longestWindow},
	} {
		if window.limit == nil {
			continue
		}
		full := apierr.New(apierr.TooMany, "project %s has made the %d starts %s that its quota allows",
			project, *window.limit, window.name)
		if *window.limit == 0 {
			return full.WithCode(model.QuotaTooSmall).WithRetryAfter(window.length)
		}
		var oldest time.Time
		err := db.QueryRow(`SELECT asked_at FROM runs WHERE project = $1 AND asked_at > $2 AND is_start
			ORDER BY asked_at DESC LIMIT 1 OFFSET $3`,
			project, now.Add(-window.length).UnixMicro(), *window.limit-1).Scan(asTime{&oldest})
		if errors.Is(err, sql.ErrNoRows) {
			continue
		} else if err != nil {
			return err
		}
		if wait := oldest.Add(window.length).Sub(now); wait > longest {
			longest, quotaErr = wait, full.WithCode(model.OverQuota).WithRetryAfter(wait)
		}
	}
	return quotaErr
}
