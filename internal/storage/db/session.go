package db

import (
	"context"
	"database/sql"
	"errors"
	"strings"
)

// session runs statements on a transaction or a pool, all within one deadline.
type session struct {
	ctx context.Context
	db  interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
		QueryRowContext(context.Context, string, ...any) *sql.Row
	}
}

func (s session) Exec(statement string, args ...any) (sql.Result, error) {
	return s.db.ExecContext(s.ctx, statement, args...)
}

func (s session) QueryRow(query string, args ...any) *sql.Row {
	return s.db.QueryRowContext(s.ctx, query, args...)
}

func collect[T any](s session, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	rows, err := s.db.QueryContext(s.ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		item, err := scan(rows)
		if errors.Is(err, ErrDamaged) {
			logSkipped(err)
			continue
		} else if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, rows.Err()
}

// txn is a session that writes.
type txn struct {
	session
	raw *sql.Tx
	// concurrent says that others write meanwhile. In SQLite they do not, and so it needs no locks.
	concurrent bool
}

// takeTurn waits until no other transaction has a turn of that name, and keeps it to its end.
func (tx txn) takeTurn(name string) (err error) {
	if tx.concurrent {
		_, err = tx.Exec(`SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, "cubby "+name)
	}
	return err
}

// A row that is kept cannot be taken for deletion, nor one that is so taken be kept.
const (
	toKeep   = " FOR KEY SHARE"
	toDelete = " FOR UPDATE"
)

// locking gives the end of a query that locks its rows.
func (tx txn) locking(purpose string) string {
	if tx.concurrent {
		return purpose
	}
	return ""
}

// storable makes what a caller or a sandbox chose into text that any database takes.
func storable(text string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\ufffd"), "\ufffd")
}

// batchRows bounds what a chore changes in one transaction, while others wait for its locks.
const batchRows = 500

type choreKey struct{}

// asChore marks work that may go through whole tables, and so may take minutes.
func asChore(ctx context.Context) context.Context { return context.WithValue(ctx, choreKey{}, true) }
