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

// The classes are: connection, a transaction that was undone, resources, and an operator's or a timeout's doing.
var (
	passingClasses = []string{"08", "40", "53", "57"}
	// These are a standby that is not promoted yet, and a transaction left idle.
	passingStates = []string{"25006", "25P03"}
)

var (
	// The cause names the database's host, and so goes only to the log.
	errDatabaseAway = apierr.New(apierr.Unavailable, "the cluster's database cannot be reached, and nothing was changed; try again").
			WithCode("database_unavailable").WithRetryAfter(time.Second)
	outageLog = rate.Sometimes{Interval: 5 * time.Second}
)

func stateOf(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

// explainPostgres marks the errors that a caller can do something about.
func explainPostgres(err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case stateOf(err) == notInEncoding:
		return apierr.New(apierr.Invalid, "a name in the request has a NUL byte, or is not UTF-8")
	case isOutage(err):
		outageLog.Do(func() { slog.Error("cannot reach the database", "error", err) })
		return errDatabaseAway
	}
	return err
}

func isOutage(err error) bool {
	if _, refused := errors.AsType[*pgconn.ConnectError](err); refused {
		return true
	}
	if state := stateOf(err); state != "" {
		return slices.Contains(passingClasses, state[:2]) || slices.Contains(passingStates, state)
	}
	_, broken := errors.AsType[net.Error](err)
	return broken || pgconn.SafeToRetry(err) ||
		slices.ContainsFunc([]error{io.EOF, io.ErrUnexpectedEOF, pgconn.ErrConnClosed, driver.ErrBadConn, sql.ErrTxDone, sql.ErrConnDone}, func(lost error) bool { return errors.Is(err, lost) })
}
