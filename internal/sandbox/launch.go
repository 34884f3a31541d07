package sandbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/blockdev"
	"cubby/internal/fault"
	"cubby/internal/headroom"
	"cubby/internal/ids"
	"cubby/internal/metrics"
	"cubby/internal/runtime"
	"cubby/internal/sandbox/capacity"
	"cubby/internal/store"
	"cubby/internal/volume"
	"cubby/internal/wire/controlpb"
)

// urgency says who waits for a machine.
type urgency int

const (
	forClient urgency = iota
	forPool
	// forFiles is for a client who wants only the files in a snapshot's memory.
	forFiles
	// forWake is for traffic to a suspended sandbox, and forCarryOn for one that has none.
	forWake
	forCarryOn
)

// loadsInBackground is the saved memory from which a machine may still be growing well after its start.
const loadsInBackground = 128 << 20

// startMachine starts the machine of a blueprint, with its snapshot's memory or files.
func (m *Manager) startMachine(ctx context.Context, blueprint store.Blueprint, need capacity.Need, settings store.Settings, urgency urgency) (*machine, error) {
	if err := cmp.Or(m.checkFit(blueprint), m.CheckRuntimeHere(ctx, blueprint.Runtime)); err != nil {
		return nil, err
	}
	return retryAborted(func() (*machine, error) { return m.tryStart(ctx, blueprint, need, settings, urgency) })
}

func (m *Manager) tryStart(ctx context.Context, blueprint store.Blueprint, need capacity.Need, settings store.Settings, urgency urgency) (*machine, error) {
	ticket, err := m.admit(ctx, need, urgency)
	if err != nil {
		return nil, err
	}
	from := blueprint.Snapshot
	c := m.enroll(ids.New(), cmp.Or(from.Binary, m.Vault.Binary), blueprint.Image, ticket)
	shares, err := m.holdVolumes(ctx, c, settings.Volumes, volume.Write)
	if err == nil {
		err = m.Fetch(ctx, blueprint)
	}
	if err != nil {
		c.release()
		return nil, err
	}
	spec := runtime.Spec{
		ID:           c.id,
		Binary:       m.Vault.BinaryPath(c.binary),
		Image:        m.Images.Path(blueprint.Image),
		Size:         blueprint.Size,
		MaxProcesses: m.MaxProcesses,
		Background:   urgency == forPool,
		OnlyFiles:    urgency == forFiles,
		ReserveDisk:  need.WholeDisk,
		OnReserved:   ticket.Reserved,
		Shares:       shares,

		ForbidEmulation: settings.Trust.ForbidEmulation,
	}
	c.fitted.Store(need.Upfront.Memory)
	c.staleConnections, c.cpu = from.HasMemory(), cmp.Or(blueprint.Needs().Features, c.cpu)
	err = m.pending.run(ctx, urgency, func(ctx context.Context) error {
		started, err := m.startOn(ctx, m.Runtimes[blueprint.Runtime], from, spec)
		if err != nil {
			c.release()
			return m.blameFullDisk(explainLostAtRestore(err, settings.Volumes))
		}
		m.bind(c, started)
		m.markStarted(c, ticket, need)
		if from.HasMemory() {
			return nil
		}
		if err = m.boot(ctx, c, from); err != nil {
			c.destroy()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// markStarted tells the ledger once the machine's memory shows in measurements.
func (m *Manager) markStarted(c *machine, ticket capacity.Ticket, need capacity.Need) {
	if need.Upfront.Memory < loadsInBackground {
		ticket.Started()
		return
	}
	go func() {
		defer ticket.Started()
		m.awaitSettled(c)
	}()
}

// blameFullDisk is for a start that failed, since a kernel that cannot write just dies.
func (m *Manager) blameFullDisk(err error) error {
	room, unknown := m.Capacity.Room()
	_, marked := errors.AsType[*fault.Error](err)
	isFull := errors.Is(err, syscall.ENOSPC) || unknown == nil && room.Free.Disk < headroom.Bytes
	if !isFull || marked || errors.Is(err, context.Canceled) {
		return err
	}
	// The runtime's own words name files of the host.
	slog.Warn("a machine did not start on a full disk", "error", err)
	return explain(syscall.ENOSPC, "the sandbox cannot start until some of the host's disk is freed")
}

func (m *Manager) need(blueprint store.Blueprint) capacity.Need {
	need := capacity.Need{Size: blueprint.Size, WholeDisk: m.ReserveDisks && m.Capabilities(blueprint.Runtime).LateWrites}
	saved := blueprint.Snapshot
	if saved.HasMemory() {
		need.Upfront.Memory = cmp.Or(saved.MemoryBytes, min(saved.Bytes, blueprint.Size.MemoryBytes()))
	}
	need.Upfront.Disk = max(saved.Bytes-need.Upfront.Memory, 0)
	if blueprint.Runtime == runtime.Container {
		need.Upfront.Disk += blockdev.ThinIdleBytes
	}
	need.Upfront.Disk = min(need.Upfront.Disk, blueprint.Size.DiskBytes())
	return need
}

// admissionPatience keeps one start or save that is stuck from holding up all others for good.
const admissionPatience = time.Minute

var errAdmissionTimeout = fault.New(fault.Unavailable,
	"no room for another sandbox: starts and saves under way have held the host's last room for %s; try again", admissionPatience).WithCode(capacity.Code)

// admit finds room for a machine. Spare ones give way to clients, and pools never take the last room.
func (m *Manager) admit(ctx context.Context, need capacity.Need, urgency urgency) (ticket capacity.Ticket, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, admissionPatience, errAdmissionTimeout)
	defer cancel()
	priority, givesWay := capacity.Normal, unused
	switch urgency {
	case forPool:
		return m.Capacity.Admit(ctx, need, capacity.Spare)
	case forFiles:
		priority = capacity.Brief
	case forWake:
		priority, givesWay = capacity.Waking, hadItsTurn
	case forCarryOn:
		priority, givesWay = capacity.Unhurried, nobody
	}
	try := func() (err error) {
		ticket, err = m.Capacity.Admit(ctx, need, priority)
		return err
	}
	free := func(bytes int64) bool { return ctx.Err() == nil && m.makeRoom(bytes, givesWay) }
	err = m.admitInOrder(ctx, func() error {
		err := m.withRoom(try, free)
		// What ran here before must not be locked out by the margin.
		if lacked := capacity.MemoryLacked(err); lacked > 0 && need.Upfront.Memory > 0 && priority != capacity.Brief && m.holdsLessThan(lacked) {
			priority = capacity.Alone
			err = m.withRoom(try, free)
		}
		return err
	})
	if lacksRoom(err) {
		metrics.NoRoom()
	}
	return ticket, err
}

// launch starts a machine from a record's blueprint and makes it that
// sandbox's. A record with no id stands for the bare template.
func (m *Manager) launch(ctx context.Context, record store.Sandbox, urgency urgency) (*machine, error) {
	return m.launchNeeding(ctx, record, m.need(record.Blueprint), urgency)
}

func (m *Manager) launchNeeding(ctx context.Context, record store.Sandbox, need capacity.Need, urgency urgency) (*machine, error) {
	c, err := m.startMachine(ctx, record.Blueprint, need, record.Settings, urgency)
	if err != nil {
		return nil, err
	}
	if err := m.furnish(ctx, c, record); err != nil {
		c.destroy()
		return nil, err
	}
	return c, nil
}

// furnish gives a machine all that sets one sandbox apart from the others of
// its template. It is the whole cost of a claim from the pool.
func (m *Manager) furnish(ctx context.Context, c *machine, record store.Sandbox) error {
	defer metrics.Phase("furnish")()
	// One from a pool, or whose service has been started, was not made for this sandbox.
	if c.IsEmulated() && record.Settings.Trust.ForbidEmulation {
		return runtime.ErrEmulated
	}
	if err := m.mountVolumes(ctx, c, record); err != nil {
		return err
	}
	return m.connectAndInit(ctx, c, record)
}

func (m *Manager) initAgent(ctx context.Context, c *machine, record store.Sandbox) error {
	network := m.Gateway.Furnish(record.Settings.Network)
	env := map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": record.ID, "E2B_TEMPLATE_ID": record.TemplateID}
	maps.Copy(env, network.Over(record.Blueprint.Env))
	maps.Copy(env, record.Settings.Env)
	request := connect.NewRequest(&controlpb.InitRequest{
		Env:            env,
		DefaultUser:    record.Blueprint.User,
		DefaultWorkdir: record.Blueprint.Workdir,
		MaxProcesses:   uint32(m.MaxProcesses),
		Restored:       c.staleConnections,
		Certificates:   network.Certificates,
		NetworkFiles:   network.Files,
	})
	c.staleConnections = false
	return c.whileAlive(ctx, agentPatience, func(ctx context.Context) error {
		_, err := c.agent.Control.Init(ctx, request)
		return err
	})
}
