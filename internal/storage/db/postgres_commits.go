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
// It refers to the node's row, so it fails once that is deleted and holds off a
// deletion meanwhile: that is the fence. And when the answer to a COMMIT is lost,
// the row says whether it was made. Guessing could run a paused sandbox twice.
//
// The timeout frees the locks of a node that is cut off in the middle.
const markCommit = `INSERT INTO commits (run, number)
	SELECT $1, $2 FROM set_config('idle_in_transaction_session_timeout', '5s', true) ON CONFLICT DO NOTHING`

const inquiryInterval = 250 * time.Millisecond

// ErrEvicted means that the cluster has given this node up for dead. A write that was under way may have been made.
var ErrEvicted = apierr.New(apierr.Unavailable, "this node has lost its place in the cluster; try again").WithCode("node_unavailable").WithRetryAfter(time.Second)

// commitNumbers hands out the numbers of transactions, and knows which are not settled.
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

// settledBelow gives a number beneath which no row of commits is needed any more.
func (c *commitNumbers) settledBelow() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.open) > 0 {
		return c.open[0]
	}
	return c.last + 1
}

// begin gives ErrNotFound if a transaction of that number has been committed.
func (p *postgres) begin(ctx context.Context, number int64) (*sql.Tx, error) {
	tx, err := p.pool.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return nil, err
	}
	if err = changedRow(tx.ExecContext(ctx, markCommit, p.run, number)); err == nil {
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
	if refusal, ok := errors.AsType[*pgconn.PgError](err); err == nil || ok && refusal.SeverityUnlocalized == "ERROR" || errors.Is(err, pgx.ErrTxCommitRollback) {
		return err
	}
	return p.inquire(number, err)
}

// inquire waits, for as long as it takes, to learn what became of a transaction. It gives failure if that was undone.
func (p *postgres) inquire(number int64, failure error) error {
	for ; ; time.Sleep(inquiryInterval) {
		ctx, cancel := withTimeout(context.Background())
		// Adding the same row waits for the transaction that added it first.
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
