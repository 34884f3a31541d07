package db

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"time"
)

// scanFunc reads the current row into a zero value.
type scanFunc[T any] func(*sql.Rows, *T) error

func scanValue[T any](rows *sql.Rows, value *T) error { return rows.Scan(value) }

func scanPair(rows *sql.Rows, pair *[2]string) error { return rows.Scan(&pair[0], &pair[1]) }

// asTime scans a column of Unix microseconds.
type asTime struct{ into *time.Time }

func (c asTime) Scan(stored any) error {
	var micros sql.NullInt64
	err := micros.Scan(stored)
	*c.into = time.UnixMicro(micros.Int64).UTC()
	return err
}

// asJSON is a column of JSON text, as a statement's argument or as the destination of a scan.
type asJSON struct{ value any }

func (c asJSON) Value() (driver.Value, error) {
	encoded, err := json.Marshal(c.value)
	return string(encoded), err
}

func (c asJSON) Scan(stored any) error {
	var text sql.Null[[]byte]
	if err := text.Scan(stored); err != nil {
		return err
	}
	return json.Unmarshal(text.V, c.value)
}

// collect scans every row of a query, and skips damaged records.
func collect[T any](db querier, scan scanFunc[T], query string, args ...any) ([]T, error) {
	rows, err := db.Query(query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		var item T
		err := scan(rows, &item)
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

func queryAll[T any](ctx context.Context, s *Store, scan scanFunc[T], query string, args ...any) (all []T, err error) {
	err = s.read(ctx, func(db querier) (err error) {
		all, err = collect(db, scan, query, args...)
		return err
	})
	return all, err
}

// queryOne scans the first row of a query, or returns ErrNotFound.
func queryOne[T any](ctx context.Context, s *Store, scan scanFunc[T], query string, args ...any) (T, error) {
	// Watching for cancellation would cost more than such a query does.
	all, err := queryAll(context.WithoutCancel(ctx), s, keepingDamage(scan), query, args...)
	if err == nil && len(all) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		return *new(T), err
	}
	return all[0].value, all[0].damage
}
