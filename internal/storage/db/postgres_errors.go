package db

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/time/rate"

	"cubby/internal/util/apierr"
)

// PostgreSQL's codes, from its appendix "Error Codes".
const (
	notInEncoding       = "22021"
	foreignKeyViolation = "23503"
	deadlockDetected    = "40P01"
)

// The classes are: connection exception, transaction rollback, insufficient resources, and operator intervention.
var (
	transientClasses = []string{"08", "40", "53", "57"}
	// These are a read-only replica that is not promoted yet, and an idle-in-transaction timeout.
	transientStates = []string{"25006", "25P03"}
)

var (
	// The underlying error names the database's host, and so goes only to the log.
	errDatabaseUnavailable = apierr.New(apierr.Unavailable,
		"the cluster's database cannot be reached, and nothing was changed; try again").
		WithCode("database_unavailable").WithRetryAfter(time.Second)
	outageLog = rate.Sometimes{Interval: 5 * time.Second}
)

func stateOf(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// explainPostgres converts the errors that a caller can act on into API errors.
func explainPostgres(err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case stateOf(err) == notInEncoding:
		return apierr.New(apierr.Invalid, "a name in the request has a NUL byte, or is not UTF-8")
	case isOutage(err):
		outageLog.Do(func() { slog.Error("cannot reach the database", "error", err) })
		return errDatabaseUnavailable
	}
	return err
}

func isOutage(err error) bool {
	if _, refused := errors.AsType[*pgconn.ConnectError](err); refused {
		return true
	}
	if state := stateOf(err); state != "" {
		return slices.Contains(transientClasses, state[:2]) || slices.Contains(transientStates, state)
	}
	_, broken := errors.AsType[net.Error](err)
	lost := []error{io.EOF, io.ErrUnexpectedEOF, pgconn.ErrConnClosed, driver.ErrBadConn, sql.ErrTxDone, sql.ErrConnDone}
	return broken || pgconn.SafeToRetry(err) || slices.ContainsFunc(lost, func(each error) bool { return errors.Is(err, each) })
}
