package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/model"
	"cubby/internal/proto/controlpb"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
)

const (
	// warmUpTimeout outlasts the agent's own patience with a Python kernel.
	warmUpTimeout = 5 * time.Minute
	// maxRetakes bounds how often one create has its template's memory taken again.
	maxRetakes = 4
)

// Warm takes the memory snapshot that sandboxes of a build are restored from,
// unless it is cached. Where there can be none, it only sees that one starts.
// Output takes what the start and ready commands print.
func (m *Manager) Warm(ctx context.Context, source model.Source, output io.Writer) error {
	if !m.admitWork() {
		return errStopping
	}
	defer m.workers.Done()
	if !m.hasWarmSnapshots(source.Spec) {
		return m.withWarmMachine(ctx, source, output, func(context.Context, *machine) (func(), error) { return func() {}, nil })
	}
	_, unpin, err := m.warmSnapshot(ctx, source, output)
	if err == nil {
		unpin()
	}
	return err
}

// launchFresh starts a never-used machine of a record's template.
func (m *Manager) launchFresh(ctx context.Context, record model.Sandbox, urgency urgency) (_ *machine, err error) {
	defer func() { err = nameIfDamaged(record.Source, err) }()
	if record.Spec.Snapshot.HasMemory() {
		return m.launch(ctx, record, urgency)
	}
	source := record.Source
	if source.Spec.Snapshot.ID != "" && hasService(source.Spec) {
		// Saved files may need their owner's network to start the service, or may have broken it.
		return m.launchUsed(ctx, record, forClient)
	}
	if !m.SavesMemory(record) {
		return m.launchBooted(ctx, record, urgency)
	}
	for retakes := 0; ; retakes++ {
		warm, unpin, err := m.warmSnapshot(ctx, source, nil)
		if err != nil {
			return nil, err
		}
		record.Spec.Snapshot = warm
		taken := m.warmSnapshotsTaken.Load()
		c, err := m.launch(ctx, record, urgency)
		unpin()
		if _, refused := errors.AsType[*apierr.Error](err); err == nil || refused || errors.Is(err, image.ErrDamaged) || retakes == maxRetakes || ctx.Err() != nil {
			return c, err
		}
		// One that is new, still whole and still the same would fail again.
		if retakes > 0 && m.Vault.CheckMemory(ctx, warm.ID) == nil && m.warmSnapshotsTaken.Load() == taken {
			return nil, err
		}
		// It is only a cache, and may be damaged or from another CPU.
		slog.Warn("retaking a template's memory snapshot", "template", source.TemplateID, "error", err)
		unlock, err := m.locks.lock(ctx, warm.ID)
		if err != nil {
			return nil, err
		}
		// Another create that failed alike may have retaken it already.
		if m.warmSnapshotsTaken.Load() == taken {
			m.Vault.Remove(warm.ID)
		}
		unlock()
	}
}

// nameIfDamaged says which snapshot or template it is that cannot be used.
func nameIfDamaged(source model.Source, err error) error {
	if IsDamage(err) {
		return fmt.Errorf("%s cannot be used: %w", cmp.Or(source.Alias, source.TemplateID), err)
	}
	return err
}

// launchBooted starts the service before the machine is anybody's, as for a memory
// snapshot, so that a sandbox is the same whether or not it comes from a pool.
func (m *Manager) launchBooted(ctx context.Context, record model.Sandbox, urgency urgency) (*machine, error) {
	// A machine that has volumes from its boot must be under their owner's policy from then on.
	if !hasService(record.Spec) || m.needsBoot(record) {
		return m.launchWithService(ctx, record, urgency, nil)
	}
	c, err := m.launchWithService(ctx, unowned(record.Source, false), urgency, nil)
	if err != nil {
		return nil, err
	}
	if err := m.furnish(ctx, c, record); err != nil {
		c.destroy()
		return nil, err
	}
	return c, nil
}

func (m *Manager) hasWarmSnapshots(spec model.MachineSpec) bool {
	return m.Capabilities(spec.Runtime).MemorySnapshots
}

func (m *Manager) lacksWarmSnapshot(source model.Source) bool {
	return source.Spec.Snapshot.ID == "" && m.hasWarmSnapshots(source.Spec) && !m.Vault.Cached(m.warmID(source))
}

func (m *Manager) warmID(source model.Source) string {
	return m.Vault.CacheID(fmt.Sprint(cmp.Or(source.WarmID, source.BuildID), source.Spec.Runtime, source.Spec.Size, m.MaxProcesses))
}

// DropWarmSnapshot frees the disk of a build that has left service. Its snapshots at other sizes expire.
func (m *Manager) DropWarmSnapshot(source model.Source) { m.Vault.Remove(m.warmID(source)) }

func (m *Manager) warmSnapshot(ctx context.Context, source model.Source, output io.Writer) (_ model.Snapshot, unpin func(), err error) {
	id := m.warmID(source)
	unpin = m.Vault.Pin(id)
	if !m.Vault.Cached(id) {
		if err := m.takeWarmSnapshot(ctx, id, source, output); err != nil {
			unpin()
			return model.Snapshot{}, nil, err
		}
	}
	return model.Snapshot{ID: id, Binary: m.Vault.Binary}, unpin, nil
}

func (m *Manager) takeWarmSnapshot(ctx context.Context, id string, source model.Source, output io.Writer) error {
	unlock, err := m.locks.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if m.Vault.Cached(id) {
		return nil
	}
	return m.withWarmMachine(ctx, source, output, func(ctx context.Context, c *machine) (func(), error) {
		defer m.warmSnapshotsTaken.Add(1)
		return m.save(ctx, c, id, snapstore.Options{Memory: true})
	})
}

// withWarmMachine lends a machine whose service is up. It stays halted, if use leaves it so, until it is destroyed.
func (m *Manager) withWarmMachine(ctx context.Context, source model.Source, output io.Writer, use func(context.Context, *machine) (resume func(), err error)) error {
	// A service can take minutes to come up, and Close must not wait for that.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	// A template's service may need the internet to start. Files that a sandbox wrote must not get it that way.
	c, err := m.launchWithService(ctx, unowned(source, source.Spec.Snapshot.ID != ""), forClient, output)
	if err != nil {
		return err
	}
	resume := func() {}
	if err = c.warmUp(ctx); err == nil {
		resume, err = use(ctx, c)
	}
	c.destroy()
	resume()
	return err
}

// warmUp pays for the page faults and lazy set-up of a first command.
func (c *machine) warmUp(ctx context.Context) error {
	return c.whileAlive(ctx, warmUpTimeout, func(ctx context.Context) error {
		_, err := c.agent.Control.Warm(ctx, connect.NewRequest(&controlpb.WarmRequest{}))
		return errors.Join(err, c.agent.Ping(ctx))
	})
}
