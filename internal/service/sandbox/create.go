package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/storage/artifact"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/ids"
)

// CreateRequest asks for a new sandbox.
type CreateRequest struct {
	// ID lets a caller record the sandbox before it exists. No sandbox may have it now; empty makes a new one.
	ID string
	// Profile, Template and Runtime are the names that the caller chose, and any may be empty. The policy layer
	// sets Project, Source and Settings.Trust from them and from the caller; the layers below ignore them.
	Profile, Template, Runtime string
	// TrimTimeout has the policy layer cut Timeout to the profile's maximum lifetime, instead of refusing it.
	TrimTimeout bool

	Project string
	Source  model.Source
	// Size overrides the template's where it is not zero.
	Size model.Size
	// Timeout is the default lifetime if nil. It sets Settings.Lifetime.
	Timeout  *time.Duration
	Settings model.Settings
	// AutoPauseNeedsMemory refuses a sandbox whose pause at its deadline could keep only files.
	AutoPauseNeedsMemory bool
	// IdleTimeoutByProfile has the policy layer set Settings.IdleTimeout, which is then left out where it cannot work.
	IdleTimeoutByProfile bool
	// Fresh skips the pool.
	Fresh bool
	// IdempotencyKey makes a request with the same RequestHash return the first one's sandbox.
	IdempotencyKey, RequestHash string
}

// Create implements Service.
func (m *Manager) Create(ctx context.Context, request CreateRequest) (model.Sandbox, error) {
	create, err := m.BeginCreate(ctx, request)
	if err != nil {
		return model.Sandbox{}, err
	}
	defer create.End()
	if create.Repeated {
		return create.Record, nil
	}
	return create.Start(ctx)
}

// PendingCreate is a valid create request that holds its sandbox's lock and its idempotency key.
type PendingCreate struct {
	Record model.Sandbox
	// Pooled says that a pooled machine will do.
	Pooled bool
	// Repeated says that an earlier request with the same key has created Record, so nothing is left to do.
	Repeated bool
	// End releases the lock.
	End func()

	manager *Manager
	key     *db.IdempotencyKey
}

// BeginCreate is the first half of Create, for a router that then chooses the host.
func (m *Manager) BeginCreate(ctx context.Context, request CreateRequest) (*PendingCreate, error) {
	record, err := m.newRecord(request)
	if err != nil {
		return nil, err
	}
	create, err := m.AcceptCreate(ctx, record, !request.Fresh && !m.config.Runtimes.NeedsBoot(record))
	if err != nil || request.IdempotencyKey == "" {
		return create, err
	}
	if err := create.reserveKey(ctx, request); err != nil {
		create.End()
		return nil, err
	}
	return create, nil
}

// AcceptCreate is BeginCreate for a record that another node has validated.
func (m *Manager) AcceptCreate(ctx context.Context, record model.Sandbox, pooled bool) (*PendingCreate, error) {
	unlock, err := m.lock(ctx, record.ID)
	if err != nil {
		return nil, err
	}
	return &PendingCreate{Record: record, Pooled: pooled, End: unlock, manager: m}, nil
}

// Start creates the sandbox on this host.
func (c *PendingCreate) Start(ctx context.Context) (model.Sandbox, error) {
	return c.manager.create(ctx, c.Record, c.Pooled, "Created from template "+c.Record.TemplateID)
}

func (m *Manager) newRecord(request CreateRequest) (record model.Sandbox, err error) {
	record = model.Sandbox{
		ID: cmp.Or(request.ID, ids.New()), Project: request.Project, Source: request.Source, Settings: request.Settings,
	}
	if record.Spec.Size, err = chooseSize(record.Spec, request.Size); err != nil {
		return record, err
	}
	if record.Settings.Lifetime, err = m.lifetime(request.Timeout); err != nil {
		return record, err
	}
	if err := m.checkIdleTimeout(&record, request.IdleTimeoutByProfile); err != nil {
		return record, err
	}
	return record, cmp.Or(
		checkSettings(record.Settings), m.checkRestorable(record), m.checkAutoPause(record, request.AutoPauseNeedsMemory))
}

// create records a sandbox as starting, gets it a machine, and records it as running. It needs the sandbox's lock.
func (m *Manager) create(ctx context.Context, record model.Sandbox, pooled bool, message string) (model.Sandbox, error) {
	defer m.config.Artifacts.Pin(record.Spec)()
	if err := record.Transition(model.Starting, now()); err != nil {
		return model.Sandbox{}, err
	}
	// The template's snapshot is not the sandbox's own, to be deleted with it.
	starting := record
	starting.Spec.Snapshot = model.Snapshot{}
	if err := m.config.DB.InsertSandbox(ctx, starting); err != nil {
		return model.Sandbox{}, err
	}
	crashpoint.Reach("create", "recorded")

	started, err := m.firstMachine(ctx, record, pooled)
	if err == nil {
		record.RunningSince = now()
		record.EndAt = record.RunningSince.Add(record.Settings.Lifetime)
		record, err = m.commitRunning(ctx, record, started, infoEvent("created", message))
	}
	if err != nil {
		if _, ok := errors.AsType[*apierr.Error](err); !ok {
			err = apierr.New(apierr.Failed, "the sandbox could not be started: %w", err).WithCode("sandbox_create_failed")
		}
		// If this fails too, users never see the record, and the reconciler removes it.
		_ = m.config.DB.DeleteSandbox(ctx, starting)
		return model.Sandbox{}, err
	}
	return record, nil
}

// firstMachine takes a new sandbox's machine from a pool, or launches one.
func (m *Manager) firstMachine(ctx context.Context, record model.Sandbox, pooled bool) (started *machine.Machine, err error) {
	if pooled {
		if started = m.config.Pools.Take(ctx, record); started != nil {
			return started, nil
		}
	}
	if spec := record.Spec; spec.Snapshot.ID != "" && !spec.Snapshot.HasMemory() && spec.HasService() {
		// Saved files may need their owner's network to start the service, or may have broken it.
		started, err = m.launchSaved(ctx, record, capacity.ForClient)
	} else {
		started, err = m.config.Warmer.Launch(ctx, record, capacity.ForClient)
	}
	return started, nameIfDamaged(record.Source, err)
}

// nameIfDamaged says which snapshot or template it is that cannot be used.
func nameIfDamaged(source model.Source, err error) error {
	if artifact.IsDamage(err) {
		return fmt.Errorf("%s cannot be used: %w", cmp.Or(source.Alias, source.TemplateID), err)
	}
	return err
}
