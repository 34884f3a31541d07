package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"cubby/internal/cluster"
	"cubby/internal/model"
	"cubby/internal/storage/db"
)

// The server's own services use sandboxes wherever those are, so what they ask
// for is an order that the owner carries out. For the rest, the API passes on the client's request.

const (
	createOrder = "sandbox-create"
	changeOrder = "sandbox-change"
)

// The verbs of an order.
const (
	toKill       = "kill"
	toDiscard    = "discard"
	toOrphan     = "orphan"
	toExpire     = "expire"
	toSetTimeout = "timeout"
	toConnect    = "connect"
	toPause      = "pause"
	toDropMemory = "drop-memory"
	toRoute      = "route"
	toCarryOn    = "carry-on"
)

// order and outcome are sent between nodes as JSON, so a field is never renamed or removed.
type order struct {
	Verb, Project, ID string
	Timeout           time.Duration  `json:",omitzero"`
	Connect           ConnectRequest `json:",omitzero"`
	Pause             PauseRequest   `json:",omitzero"`
}

type outcome struct {
	Sandbox model.Sandbox `json:",omitzero"`
	Resumed bool          `json:",omitzero"`
}

func (m *Manager) takeOrders() {
	cluster.Handle(m.Cluster, createOrder, m.createForOther)
	cluster.Handle(m.Cluster, changeOrder, m.carryOut)
	m.Cluster.HandleRaw(agentPath+"/", http.HandlerFunc(m.serveAgent))
}

func (m *Manager) ask(ctx context.Context, o order) (outcome, error) {
	return cluster.Pursue(ctx, m.Cluster, changeOrder, o, m.carryOut)
}

func (m *Manager) tell(ctx context.Context, o order) error {
	_, err := m.ask(ctx, o)
	return err
}

func (m *Manager) carryOut(ctx context.Context, o order) (out outcome, err error) {
	err = m.change(ctx, o.Project, o.ID, func(record model.Sandbox, running *live) (err error) {
		switch o.Verb {
		case toKill:
			return m.end(ctx, record, info("killed", "Killed"))
		case toDiscard:
			return m.discard(ctx, record, running)
		case toOrphan:
			return m.end(ctx, record, info("killed", "Killed, since the sandbox that made it has ended"))
		case toExpire:
			return m.endIfExpired(ctx, record)
		case toSetTimeout:
			return m.setTimeout(ctx, record, running, o.Timeout)
		case toConnect:
			out.Resumed = record.State == model.Paused
			out.Sandbox, err = m.connectTo(ctx, record, running, o.Timeout, o.Connect)
		case toPause:
			return m.pauseAsAsked(ctx, record, o.Pause)
		case toDropMemory:
			return m.dropMemory(ctx, record)
		case toRoute:
			if running, err = m.awaken(ctx, record, true); err == nil {
				out.Sandbox = running.record()
			}
		case toCarryOn:
			if record.State == model.Suspended {
				err = m.unsuspend(ctx, record, forCarryOn)
			}
		default:
			err = fmt.Errorf("this release cannot %q a sandbox", o.Verb)
		}
		return err
	})
	if errors.Is(err, db.ErrDamaged) && (o.Verb == toKill || o.Verb == toDiscard) {
		err = m.killDamaged(ctx, o.Project, o.ID)
	}
	return out, err
}

// killDamaged ends a sandbox by what the plain columns of its record say.
func (m *Manager) killDamaged(ctx context.Context, project, id string) error {
	end, err := m.begin(ctx, id)
	if err != nil {
		return err
	}
	defer end()
	record, err := m.Get(ctx, project, id)
	if db.IgnoreDamage(err) == nil {
		record, err = m.own(ctx, record)
	}
	if errors.Is(err, db.ErrDamaged) {
		err = m.checkOwner(record)
	}
	if err != nil {
		return err
	}
	return m.end(ctx, record, info("killed", "Killed, with a damaged record"))
}
