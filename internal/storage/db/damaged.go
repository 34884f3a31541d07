package db

import (
	"database/sql"
	"errors"
	"log/slog"
	"strings"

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
func keepingDamage[T any](scan scanFunc[T]) scanFunc[scanned[T]] {
	return func(rows *sql.Rows, row *scanned[T]) error {
		row.damage = scan(rows, &row.value)
		return IgnoreDamage(row.damage)
	}
}

func logSkipped(damage error) { slog.Warn("skipping a damaged record", "error", damage) }
