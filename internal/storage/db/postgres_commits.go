package db

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cubby/internal/util/apierr"
)

// Every transaction starts by adding a row to commits, which does two jobs.
//
// The row references the node's row, so the insert fails once the node is evicted, and blocks an eviction until the
// transaction ends: that is the fence. And if the response to a COMMIT is lost, the row shows whether the transaction
// committed. Guessing could run a paused sandbox twice.
//
// The timeout releases the locks of a node that loses its connection during a transaction.
const markCommit = `INSERT INTO commits (run, number)
	SELECT $1, $2 FROM set_config('idle_in_transaction_session_timeout', '5s', true) ON CONFLICT DO NOTHING`

const resolveInterval = 250 * time.Millisecond

// ErrEvicted means that the cluster has declared this node dead. A write that was in flight may have been committed.
var ErrEvicted = apierr.NodeUnavailable("this node has lost its place in the cluster; try again")

// commitNumbers numbers transactions, and tracks those whose outcome is not known yet.
type commitNumbers struct {
	mu   sync.Mutex
	last int64
	open []int64
}

func (c *commitNumbers) take() (number int64, settle func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last++
	number, c.open = c.last, append(c.open, c.last)
	return number, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		at, _ := slices.BinarySearch(c.open, number)
		c.open = slices.Delete(c.open, at, at+1)
	}
}

// settledBelow returns a number below which no row of commits is needed any more.
func (c *commitNumbers) settledBelow() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.open) > 0 {
		return c.open[0]
	}
	return c.last + 1
}

// begin starts a transaction. It returns ErrNotFound if a transaction with that number has been committed.
func (p *postgres) begin(ctx context.Context, number int64) (*sql.Tx, error) {
	tx, err := p.pool.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return nil, err
	}
	if err = newTxn(ctx, tx).changeRow(markCommit, p.run, number); err == nil {
		return tx, nil
	}
	_ = tx.Rollback()
	if stateOf(err) == foreignKeyViolation {
		err = ErrEvicted
	}
	return nil, err
}

func (p *postgres) commit(ctx context.Context, work func(txn) error) error {
	number, settle := p.commits.take()
	defer settle()
	ctx, cancel := withTimeout(ctx)
	defer cancel()
	tx, err := p.begin(ctx, number)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := work(newTxn(ctx, tx)); err != nil {
		return err
	}
	err = tx.Commit()
	if err == nil || isRollback(err) {
		return err
	}
	return p.resolveCommit(number, err)
}

// isRollback reports whether the error of a COMMIT proves that the transaction was rolled back.
func isRollback(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.SeverityUnlocalized == "ERROR" || errors.Is(err, pgx.ErrTxCommitRollback)
}

// resolveCommit polls, with no deadline, for the outcome of a transaction whose COMMIT got no response. It returns nil
// if the transaction committed, and failure if it was rolled back.
func (p *postgres) resolveCommit(number int64, failure error) error {
	for ; ; time.Sleep(resolveInterval) {
		ctx, cancel := withTimeout(context.Background())
		// Inserting the same row blocks until the original transaction has ended.
		tx, err := p.begin(ctx, number)
		if err == nil {
			_ = tx.Rollback()
		}
		cancel()
		switch {
		case err == nil:
			return failure
		case errors.Is(err, ErrNotFound):
			return nil
		case errors.Is(err, ErrEvicted):
			return err
		}
	}
}
