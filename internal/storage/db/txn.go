package db

import (
	"context"
	"database/sql"
	"errors"
	"strings"
)

// querier reads from a transaction or a connection pool.
type querier interface {
	Query(query string, args ...any) (*sql.Rows, error)
	QueryRow(query string, args ...any) *sql.Row
}

// executor binds a transaction or a connection pool to a context, so that all its statements share one deadline.
type executor struct {
	ctx context.Context
	db  interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
		QueryRowContext(context.Context, string, ...any) *sql.Row
	}
}

func (e executor) exec(statement string, args ...any) error {
	_, err := e.db.ExecContext(e.ctx, statement, args...)
	return err
}

// changeRow returns ErrNotFound if the statement matched nothing.
func (e executor) changeRow(statement string, args ...any) error {
	result, err := e.db.ExecContext(e.ctx, statement, args...)
	if err != nil {
		return err
	}
	count, err := result.RowsAffected()
	if err == nil && count == 0 {
		return ErrNotFound
	}
	return err
}

func (e executor) Query(query string, args ...any) (*sql.Rows, error) {
	return e.db.QueryContext(e.ctx, query, args...)
}

func (e executor) QueryRow(query string, args ...any) *sql.Row {
	return e.db.QueryRowContext(e.ctx, query, args...)
}

// txn is a write transaction.
type txn struct {
	executor
	raw *sql.Tx
	// concurrent is true if other transactions may write meanwhile. SQLite has one writer, and so needs no locks.
	concurrent bool
}

// checkLimit returns overLimit if the rows that a FROM clause selects number most or more.
func (tx txn) checkLimit(most int, overLimit error, from string, args ...any) error {
	var count int
	if err := tx.QueryRow(`SELECT count(*) FROM `+from, args...).Scan(&count); err != nil || count < most {
		return err
	}
	return overLimit
}

// advisoryLock takes the named cluster-wide lock, and holds it until the transaction ends.
func (tx txn) advisoryLock(name string) (err error) {
	if tx.concurrent {
		err = tx.exec(`SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, "cubby "+name)
	}
	return err
}

// These row locks conflict, so a row cannot be deleted while another transaction adds a reference to it.
const (
	forKeyShare = " FOR KEY SHARE"
	forUpdate   = " FOR UPDATE"
)

// locking returns a query's locking clause, or "" on SQLite.
func (tx txn) locking(clause string) string {
	if tx.concurrent {
		return clause
	}
	return ""
}

// notFoundAs replaces ErrNotFound with what it means for a statement.
func notFoundAs(err, meaning error) error {
	if errors.Is(err, ErrNotFound) {
		return meaning
	}
	return err
}

// storable replaces the NUL bytes and invalid UTF-8 in untrusted text, which PostgreSQL would reject.
func storable(text string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\ufffd"), "\ufffd")
}

// batchRows bounds how many rows a maintenance job changes in one transaction, while others wait for its locks.
const batchRows = 500

type maintenanceKey struct{}

// asMaintenance marks work that may scan whole tables, and so needs a timeout of minutes.
func asMaintenance(ctx context.Context) context.Context {
	return context.WithValue(ctx, maintenanceKey{}, true)
}
