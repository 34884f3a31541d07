package db

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"cubby/internal/model"
)

// databaseNow is the only clock used for stored leases, so the nodes' clocks need not agree.
const databaseNow = `(extract(epoch FROM clock_timestamp()) * 1000000)::bigint`

// AgreeOn returns the value that the first node proposed for a name.
func (s *Shared) AgreeOn(ctx context.Context, name, proposal string) (agreed string, err error) {
	err = s.read(ctx, func(db querier) error {
		return db.QueryRow(`INSERT INTO accords (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET name = $1
			RETURNING value`, name, proposal).Scan(&agreed)
	})
	return agreed, err
}

// Join grants the node a lease, and fences its previous process. Unless the node has been evicted, it still owns that
// process's sandboxes.
func (s *Shared) Join(ctx context.Context, address string, lease time.Duration, status model.NodeStatus) error {
	ctx, cancel := withTimeout(ctx)
	defer cancel()
	tx, err := s.db.heartbeat.BeginTx(ctx, nil)
	if err != nil {
		return explainPostgres(err)
	}
	defer func() { _ = tx.Rollback() }()
	if _, err = tx.ExecContext(ctx, `DELETE FROM nodes WHERE id = $1`, s.node); err == nil {
		_, err = tx.ExecContext(ctx, `INSERT INTO nodes (id, run, address, lease_until, status)
			VALUES ($1, $2, $3, `+databaseNow+` + $4, $5)`,
			s.node, s.db.run, address, lease.Microseconds(), asJSON{status})
	}
	if err == nil {
		err = tx.Commit()
	}
	return explainPostgres(err)
}

// Renew extends the lease, even an expired one, or returns ErrEvicted.
func (s *Shared) Renew(ctx context.Context, lease time.Duration, status model.NodeStatus) error {
	err := executor{ctx, s.db.heartbeat}.changeRow(`WITH settled AS (DELETE FROM commits WHERE run = $1 AND number < $4)
		UPDATE nodes SET lease_until = `+databaseNow+` + $2, status = $3 WHERE run = $1`,
		s.db.run, lease.Microseconds(), asJSON{status}, s.db.commits.settledBelow())
	return notFoundAs(explainPostgres(err), ErrEvicted)
}

const selectNodes = `SELECT id, address, lease_until - ` + databaseNow + `, status FROM nodes `

func scanNode(rows *sql.Rows, node *model.Node) error {
	var left int64
	err := rows.Scan(&node.ID, &node.Address, &left, asJSON{&node.NodeStatus})
	node.LeaseLeft = time.Duration(left) * time.Microsecond
	return err
}

// Nodes lists, by id, the nodes that have neither left nor been evicted.
func (s *Shared) Nodes(ctx context.Context) ([]model.Node, error) {
	return queryAll(ctx, s.Store, scanNode, selectNodes+`ORDER BY id`)
}

// Node finds a node that has neither left nor been evicted.
func (s *Shared) Node(ctx context.Context, id string) (model.Node, error) {
	return queryOne(ctx, s.Store, scanNode, selectNodes+`WHERE id = $1`, id)
}

// CheckProtocol returns an error if another node holds a lease and speaks a different protocol version.
// It works on the schema of any release, and on an empty database.
func (s *Shared) CheckProtocol(ctx context.Context) error {
	hasTable, err := queryOne(ctx, s.Store, scanValue[bool], `SELECT to_regclass('nodes') IS NOT NULL`)
	if err != nil || !hasTable {
		return err
	}
	nodes, err := s.Nodes(ctx)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if node.ID != s.node && node.LeaseLeft > 0 && node.Protocol != model.ProtocolVersion {
			return fmt.Errorf("node %s runs Cubby %s, whose protocol between nodes has the version %d, and this one has %d: "+
				"stop every node before you start the first of another version (see CHANGELOG.md)",
				model.NodeName(node.ID), node.Version, node.Protocol, model.ProtocolVersion)
		}
	}
	return nil
}

// EvictNode removes a dead node. It returns ErrNotFound unless the node's lease expired more than margin ago.
func (s *Shared) EvictNode(ctx context.Context, id string, margin time.Duration) error {
	return s.writeLazily(asMaintenance(ctx), func(tx txn) error {
		if err := tx.changeRow(`DELETE FROM nodes WHERE id = $1 AND lease_until + $2 < `+databaseNow, id,
			margin.Microseconds()); err != nil {
			return err
		}
		return s.disown(tx, id)
	})
}

// Leave removes this node from the cluster, once it runs no sandboxes.
func (s *Shared) Leave(ctx context.Context) error {
	err := s.writeLazily(asMaintenance(ctx), func(tx txn) error {
		if err := tx.exec(`DELETE FROM nodes WHERE run = $1`, s.db.run); err != nil {
			return err
		}
		return s.disown(tx, s.node)
	})
	if errors.Is(err, ErrEvicted) {
		return nil
	}
	return err
}

// disown deletes the sandboxes that ran on a node, and leaves its saved sandboxes without an owner.
func (s *Shared) disown(tx txn, node string) error {
	scan := func(rows *sql.Rows, sandbox *model.Sandbox) error { return IgnoreDamage(s.scanSandbox(rows, sandbox)) }
	ran, err := collect(tx, scan, selectSandboxes+` WHERE node = $1 AND state IN ('starting', 'running')`, node)
	for i := 0; err == nil && i < len(ran); i++ {
		var events []model.Event
		if ran[i].State == model.Running {
			events = []model.Event{{At: time.Now(), Level: "error", Kind: "lost",
				Message: "The sandbox was lost with its node, " + model.NodeName(node)}}
		}
		err = deleteSandbox(tx, ran[i], events)
	}
	if err == nil {
		err = tx.exec(`DELETE FROM runs WHERE started_at IS NULL
			AND sandbox_id IN (SELECT id FROM sandboxes WHERE node = $1)`, node)
	}
	if err == nil {
		err = tx.exec(`UPDATE sandboxes SET node = '' WHERE node = $1`, node)
	}
	return err
}
