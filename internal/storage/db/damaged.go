package db

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strings"
	"time"

	"cubby/internal/util/apierr"
)

// ErrDamaged means that a record does not decrypt or parse, under a key that is known to be right. Lists omit such a
// record. Reading it returns this error along with its plain columns, which are enough to delete it.
var ErrDamaged = errors.New("the record is damaged")

func (c encryptedColumn) damaged(row ...string) error {
	return apierr.New(apierr.Failed, "reading %s in %s: %w", strings.Join(row, "/"), c.table, ErrDamaged)
}

// IgnoreDamage is for a caller that needs only a record's plain columns.
func IgnoreDamage(err error) error {
	if errors.Is(err, ErrDamaged) {
		return nil
	}
	return err
}

// scanned is a row that may be damaged.
type scanned[T any] struct {
	value  T
	damage error
}

// keepingDamage wraps scan so that a damaged row is returned with its error, and not skipped.
func keepingDamage[T any](scan func(*sql.Rows) (T, error)) func(*sql.Rows) (scanned[T], error) {
	return func(rows *sql.Rows) (scanned[T], error) {
		value, err := scan(rows)
		return scanned[T]{value, err}, IgnoreDamage(err)
	}
}

func logSkipped(damage error) { slog.Warn("skipping a damaged record", "error", damage) }

// queryPage returns one page of a list, and the next page's token. A damaged row makes the page shorter, and does not
// end the list.
func queryPage[T any](
	ctx context.Context, s *Store, scan func(*sql.Rows) (T, error), page Page, position func(T) (time.Time, string),
	query string, args ...any,
) (found []T, next string, err error) {
	rows, err := queryAll(ctx, s, keepingDamage(scan), query, args...)
	rows, next = cut(rows, page, func(row scanned[T]) (time.Time, string) { return position(row.value) })
	for _, row := range rows {
		if row.damage != nil {
			logSkipped(row.damage)
			continue
		}
		found = append(found, row.value)
	}
	return found, next, err
}
