// Package db stores Cubby's records, using SQL that runs on both SQLite and PostgreSQL.
package db

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/rivermigrate"

	"cubby/internal/storage/db/seal"
)

//go:embed migrations/*.sql
var migrations embed.FS

// ErrNotFound means that there is no such record in the project.
var ErrNotFound = errors.New("no such record")

// Store is safe for concurrent use.
type Store struct {
	engine
	// node is the id of the node that owns what this store records. It is empty on a single server.
	node string
	// key encrypts the encrypted columns. With a nil key they are written as plain text.
	key *seal.Key
}

// engine is what differs between the databases.
type engine interface {
	// transact runs work in a transaction, and may retry it. After any error but ErrEvicted, nothing was committed.
	transact(ctx context.Context, synced bool, work func(txn) error) error
	read(ctx context.Context, work func(querier) error) error
	// Jobs returns River's driver for this database, so that a job and its cause can share a transaction.
	Jobs() riverdriver.Driver[*sql.Tx]
	Close() error
}

func migrate(ctx context.Context, dialect goose.Dialect, db *sql.DB, jobs riverdriver.Driver[*sql.Tx]) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, db, files, goose.WithAllowOutofOrder(true))
	if err != nil {
		return err
	}
	current, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if current > known {
		return fmt.Errorf("a newer Cubby wrote it (schema %d; this build knows %d): upgrade Cubby", current, known)
	}
	if _, err = provider.Up(ctx); err != nil {
		return err
	}
	river, err := rivermigrate.New(jobs, &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		_, err = river.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	return err
}

// write runs a transaction that is on disk when write returns. These transactions are serialized across all nodes, so
// work may rely on counts that it has read.
func (s *Store) write(ctx context.Context, work func(txn) error) error {
	return s.transact(ctx, true, func(tx txn) error {
		if err := tx.advisoryLock("write"); err != nil {
			return err
		}
		return work(tx)
	})
}

// writeLazily runs a transaction that survives a crash of the server, but maybe not a power cut. That suits facts about
// running sandboxes, which do not survive a power cut either.
func (s *Store) writeLazily(ctx context.Context, work func(txn) error) error {
	return s.transact(ctx, false, work)
}

// exec is write for one statement.
func (s *Store) exec(ctx context.Context, statement string, args ...any) error {
	return s.write(ctx, func(tx txn) error { return tx.exec(statement, args...) })
}

func (s *Store) execLazily(ctx context.Context, statement string, args ...any) error {
	return s.writeLazily(ctx, func(tx txn) error { return tx.exec(statement, args...) })
}

// changeRow is exec, but returns ErrNotFound if the statement matched nothing.
func (s *Store) changeRow(ctx context.Context, statement string, args ...any) error {
	return s.write(ctx, func(tx txn) error { return tx.changeRow(statement, args...) })
}

func (s *Store) changeRowLazily(ctx context.Context, statement string, args ...any) error {
	return s.writeLazily(ctx, func(tx txn) error { return tx.changeRow(statement, args...) })
}
