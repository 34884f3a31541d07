package db

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"

	"cubby/internal/util/ids"
)

const (
	maxConnections = 8
	connectTimeout = 5 * time.Second
	// statementTimeout bounds a read or a transaction. maintenanceTimeout replaces it after asMaintenance.
	statementTimeout   = 10 * time.Second
	maintenanceTimeout = 10 * time.Minute
	deadlockTries      = 3
)

type postgres struct {
	pool *sql.DB
	// heartbeat is reserved for lease renewals, which must not queue behind other work.
	heartbeat *sql.DB
	// run identifies this process's row in nodes. Once the row is deleted, the process can commit nothing.
	run     string
	commits commitNumbers
}

// Shared is the store of one node of a cluster. It can write once Join has succeeded.
type Shared struct {
	*Store
	db   *postgres
	host string
}

// Host is the database's host and port.
func (s *Shared) Host() string { return s.host }

// Connect opens a PostgreSQL database for the node with that id, and brings its schema up to date.
// It changes nothing if CheckProtocol fails.
func Connect(ctx context.Context, url, node string) (*Shared, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// pgx's error is dropped, since it may contain the password.
		return nil, errors.New("the database's URL must be like " +
			"postgres://USER:PASSWORD@HOST:5432/NAME?sslmode=verify-full, with special characters percent-encoded")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	p := &postgres{pool: stdlib.OpenDB(*config), heartbeat: stdlib.OpenDB(*config), run: ids.New()}
	p.pool.SetMaxOpenConns(maxConnections)
	p.pool.SetMaxIdleConns(maxConnections)
	p.pool.SetConnMaxIdleTime(time.Minute)
	p.heartbeat.SetMaxOpenConns(1)
	s := &Shared{&Store{engine: p, node: node}, p, net.JoinHostPort(config.Host, fmt.Sprint(config.Port))}
	if err := s.migrate(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("opening the database: %w", err), p.Close())
	}
	return s, nil
}

// migrate holds a lock, so that nodes which start together migrate one at a time.
func (s *Shared) migrate(ctx context.Context) error {
	lock, err := s.db.heartbeat.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Rollback() }()
	if err := newTxn(ctx, lock).advisoryLock("migrate"); err != nil {
		return err
	}
	// A node that is refused must leave the schema alone: older nodes would refuse the new one at their next start.
	if err := s.CheckProtocol(ctx); err != nil {
		return err
	}
	return migrate(ctx, goose.DialectPostgres, s.db.pool, s.Jobs())
}

func newTxn(ctx context.Context, tx *sql.Tx) txn {
	return txn{executor: executor{ctx, tx}, raw: tx, concurrent: true}
}

func (p *postgres) Close() error { return errors.Join(p.heartbeat.Close(), p.pool.Close()) }

func (p *postgres) Jobs() riverdriver.Driver[*sql.Tx] { return riverdatabasesql.New(p.pool) }

func withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Value(maintenanceKey{}) != nil {
		return context.WithTimeout(ctx, maintenanceTimeout)
	}
	return context.WithTimeout(ctx, statementTimeout)
}

func (p *postgres) read(ctx context.Context, work func(querier) error) error {
	ctx, cancel := withTimeout(ctx)
	defer cancel()
	return explainPostgres(work(executor{ctx, p.pool}))
}

// transact always waits for the disk, since sandboxes outlive a crash of the database's machine. It retries a deadlock
// at once.
func (p *postgres) transact(ctx context.Context, _ bool, work func(txn) error) (err error) {
	for range deadlockTries {
		err = p.commit(context.WithoutCancel(ctx), work)
		if stateOf(err) != deadlockDetected {
			break
		}
	}
	return explainPostgres(err)
}
