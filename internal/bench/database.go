package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"cubby/internal/bench/backend"
	"cubby/internal/proto/rest"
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
		figure(work, "statements", w.statements), figure(work, "commits", w.commits), figure(work, "KB of WAL", w.walKB),
		figure(work, "ms of CPU", w.cpuMS),
	}
}

func readWork(ctx context.Context, database *backend.Postgres) (w databaseWork) {
	// Before the query, whose own process would count.
	parent := strconv.Itoa(database.PID())
	children := must(os.ReadFile(filepath.Join("/proc", parent, "task", parent, "children")))
	for _, pid := range append(strings.Fields(string(children)), parent) {
		var nanoseconds float64
		times, _ := os.ReadFile(filepath.Join("/proc", pid, "schedstat")) // It may have ended.
		_, _ = fmt.Sscan(string(times), &nanoseconds)
		w.cpuMS += nanoseconds / 1e6
	}
	check(database.Query(ctx, "postgres", `SELECT sum(calls)::float8, pg_snapshot_xmax(pg_current_snapshot())::text::float8,
		(pg_current_wal_insert_lsn() - '0/0')::float8 / 1024 FROM pg_stat_statements`, &w.statements, &w.commits, &w.walKB))
	return w
}

// measureDatabase subtracts the cost of idle nodes from every other figure.
func measureDatabase(r *rig, nodes map[string]*server, database *backend.Postgres) []Row {
	check(database.Query(r.ctx, "postgres", "CREATE EXTENSION pg_stat_statements"))
	var idle databaseWork
	during := func(count int, work func()) databaseWork {
		before := readWork(r.ctx, database)
		began := time.Now()
		for range count {
			work()
		}
		return readWork(r.ctx, database).minus(before, 1).minus(idle, time.Since(began).Seconds()).over(float64(count))
	}
	s := nodes["a"]
	life := func() {
		sandbox := s.create()
		sandbox.echo()
		sandbox.kill()
	}
	// The first few prepare their statements.
	during(r.slowRounds(), life)
	idle = during(r.scaled(30), func() { r.sleep(time.Second) })
	lived := during(2*r.Rounds, life)
	sandbox := s.create()
	slept := during(r.Rounds/2+1, func() {
		sandbox.pause()
		must(s.Connect(r.ctx, sandbox.ID, rest.ConnectRequest{}))
	})
	sandbox.kill()
	return slices.Concat(lived.rows("database: create, echo and kill"), slept.rows("database: pause and resume"),
		idle.over(float64(len(nodes))).rows("database: a second of an idle node"))
}
