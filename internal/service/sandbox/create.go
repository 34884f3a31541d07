package sandbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/ids"
)

// CreateRequest asks for a new sandbox.
type CreateRequest struct {
	// ID lets a caller record the sandbox before it exists. No sandbox may have it now; empty makes a new one.
	ID      string
	Project string
	Source  model.Source
	// Size overrides the template's where it is not zero.
	Size model.Size
	// Timeout is the default lifetime if nil. It sets Settings.Lifetime.
	Timeout  *time.Duration
	Settings model.Settings
	// AutoPauseNeedsMemory refuses a sandbox whose pause at its deadline could keep only files.
	AutoPauseNeedsMemory bool
	// Fresh leaves the pool alone.
	Fresh bool
	// IdempotencyKey makes a request with the same RequestHash give the first one's sandbox.
	IdempotencyKey, RequestHash string
}

// Create starts a sandbox. For a repeated request, the record holds only what
// the answer to a create shows.
func (m *Manager) Create(ctx context.Context, request CreateRequest) (model.Sandbox, error) {
	record := model.Sandbox{ID: cmp.Or(request.ID, ids.New()), Project: request.Project, Source: request.Source, Settings: request.Settings}
	var err error
	if record.Spec.Size, err = chooseSize(record.Spec, request.Size); err != nil {
		return model.Sandbox{}, err
	}
	if record.Settings.Lifetime, err = m.lifetime(request.Timeout); err != nil {
		return model.Sandbox{}, err
	}
	if err := cmp.Or(checkSettings(record.Settings), m.checkRestorable(record), m.checkLifecycle(record, request.AutoPauseNeedsMemory)); err != nil {
		return model.Sandbox{}, err
	}
	end, err := m.begin(ctx, record.ID)
	if err != nil {
		return model.Sandbox{}, err
	}
	defer end()
	b := birth{Record: record, Pooled: !request.Fresh && !m.needsBoot(record)}
	if request.IdempotencyKey == "" {
		return m.place(ctx, b)
	}
	key := keyFor(request, record)
	if first, repeated, err := m.reserveKey(ctx, key); err != nil || repeated {
		return first, err
	}
	created, err := m.place(ctx, b)
	if err != nil && m.Cluster != nil {
		// Other nodes cannot see that this request is over. If they are not told, they wait a while.
		if atWork, unknown := m.Store.KeyMayBeInUse(ctx, key, record.ID, now()); unknown == nil && !atWork {
			_ = m.Store.ReleaseKey(ctx, key)
		}
	}
	return created, err
}

// create needs the new sandbox's lock.
func (m *Manager) create(ctx context.Context, record model.Sandbox, pooled bool, story string) (model.Sandbox, error) {
	defer m.pin(record.Spec)()
	record.State, record.StartedAt = model.Starting, now()
	intent := record
	intent.Spec.Snapshot = model.Snapshot{}
	if err := m.Store.InsertSandbox(ctx, intent); err != nil {
		return model.Sandbox{}, err
	}
	crashpoint.Reach("create", "recorded")
	c, err := m.obtainMachine(ctx, record, pooled)
	if err == nil {
		record.RunningSince = now()
		record.EndAt = record.RunningSince.Add(record.Settings.Lifetime)
		record, err = m.commitRunning(ctx, record, c, info(eventCreated, story))
	}
	if err != nil {
		if _, marked := errors.AsType[*apierr.Error](err); !marked {
			err = apierr.New(apierr.Failed, "the sandbox could not be started: %w", err).WithCode("sandbox_create_failed")
		}
		// A record that stays is unseen by users, and is removed by the janitor.
		_ = m.Store.DeleteSandbox(ctx, intent)
		return model.Sandbox{}, err
	}
	return record, nil
}

func (m *Manager) obtainMachine(ctx context.Context, record model.Sandbox, pooled bool) (*machine, error) {
	// Memory that recalls volumes is restored with its new owner's in place.
	if pooled && !record.Spec.Snapshot.Volumes && m.checkFit(record.Spec) == nil {
		if c := m.pools.claim(record.Source); c != nil {
			// The image may have been damaged while the machine waited.
			if m.Images.Check(ctx, record.Spec.Image) == nil && m.furnish(ctx, c, record) == nil {
				return c, nil
			}
			c.destroy()
		}
	}
	return m.launchFresh(ctx, record, forClient)
}

// pin keeps all that a blueprint names from being collected.
func (m *Manager) pin(spec model.MachineSpec) (unpin func()) {
	return m.Vault.Pin(spec.Image, spec.Snapshot.ID, spec.Snapshot.Binary)
}

const eventCreated = "created"
