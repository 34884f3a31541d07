package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"cubby/internal/bench/backend"
	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

// databaseWork is what PostgreSQL has done so far, or does for one piece of work.
type databaseWork struct{ statements, commits, walKB, cpuMS float64 }

func (w databaseWork) minus(other databaseWork, times float64) databaseWork {
	return databaseWork{
		w.statements - times*other.statements, w.commits - times*other.commits, w.walKB - times*other.walKB,
		w.cpuMS - times*other.cpuMS,
	}
}

func (w databaseWork) over(count float64) databaseWork {
	return databaseWork{}.minus(w, -1/count)
}

func (w databaseWork) rows(work string) []Row {
	return []Row{
		figure(work, w.statements, "statements"), figure(work, w.commits, "commits"), figure(work, w.walKB, "KB of WAL"),
		figure(work, w.cpuMS, "ms of CPU"),
	}
}

func readWork(ctx context.Context, database *backend.Postgres) (w databaseWork, err error) {
	// Before the query, whose own process would count.
	parent := strconv.Itoa(database.PID())
	children, err := os.ReadFile(filepath.Join("/proc", parent, "task", parent, "children"))
	for _, pid := range append(strings.Fields(string(children)), parent) {
		var nanoseconds float64
		times, _ := os.ReadFile(filepath.Join("/proc", pid, "schedstat")) // It may have ended.
		_, _ = fmt.Sscan(string(times), &nanoseconds)
		w.cpuMS += nanoseconds / 1e6
	}
	return w, errors.Join(err,
		database.Query(ctx, "postgres", `SELECT sum(calls)::float8, pg_snapshot_xmax(pg_current_snapshot())::text::float8,
		(pg_current_wal_insert_lsn() - '0/0')::float8 / 1024 FROM pg_stat_statements`, &w.statements, &w.commits, &w.walKB))
}

// measureDatabase subtracts the cost of idle nodes from every other figure.
func measureDatabase(ctx context.Context, r *rig, nodes map[string]*server, database *backend.Postgres) (rows []Row, err error) {
	if err := database.Query(ctx, "postgres", "CREATE EXTENSION pg_stat_statements"); err != nil {
		return nil, err
	}
	var idle databaseWork
	during := func(count int, work func() error) (databaseWork, error) {
		before, err := readWork(ctx, database)
		began := time.Now()
		for i := 0; err == nil && i < count; i++ {
			err = work()
		}
		after, afterErr := readWork(ctx, database)
		return after.minus(before, 1).minus(idle, time.Since(began).Seconds()).over(float64(count)), errors.Join(err, afterErr)
	}
	s := nodes["a"]
	life := func() error {
		sandbox, err := s.create(ctx, false)
		if err != nil {
			return err
		}
		return errors.Join(echo(ctx, sandbox), s.Kill(ctx, sandbox.ID))
	}
	// The first few prepare their statements.
	if _, err := during(r.slowRounds(), life); err != nil {
		return nil, err
	}
	if idle, err = during(r.scaled(30), func() error { return wait.For(ctx, time.Second) }); err != nil {
		return nil, err
	}
	lived, err := during(2*r.Rounds, life)
	if err != nil {
		return nil, err
	}
	sandbox, err := s.create(ctx, false)
	if err != nil {
		return nil, err
	}
	slept, err := during(r.Rounds/2+1, func() error {
		if err := s.Pause(ctx, sandbox.ID, rest.PauseRequest{}); err != nil {
			return err
		}
		_, err := s.Connect(ctx, sandbox.ID, rest.ConnectRequest{})
		return err
	})
	return slices.Concat(lived.rows("database: create, echo and kill"), slept.rows("database: pause and resume"),
		idle.over(float64(len(nodes))).rows("database: a second of an idle node")), errors.Join(err, s.Kill(ctx, sandbox.ID))
}
