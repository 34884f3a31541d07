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
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/ids"
)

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

// PendingCreate is a valid create request, whose sandbox has no host yet.
type PendingCreate struct {
	Record model.Sandbox
	// Pooled says that a pooled machine will do.
	Pooled bool
}

func (m *Manager) Create(ctx context.Context, request CreateRequest) (model.Sandbox, error) {
	return m.CreateWith(ctx, request, m.CreateHere)
}

// CreateWith is Create for a router. Unless the request is a repeat, place gets it under the sandbox's lock,
// and passes it to CreateHere or to another node's AcceptCreate.
func (m *Manager) CreateWith(
	ctx context.Context, request CreateRequest, place func(context.Context, *PendingCreate) (model.Sandbox, error),
) (model.Sandbox, error) {
	record, err := m.newRecord(request)
	if err != nil {
		return model.Sandbox{}, err
	}
	create := &PendingCreate{Record: record, Pooled: !request.Fresh && !m.config.Runtimes.NeedsBoot(record)}
	unlock, err := m.lock(ctx, record.ID)
	if err != nil {
		return model.Sandbox{}, err
	}
	defer unlock()
	if request.IdempotencyKey == "" {
		return place(ctx, create)
	}
	key := idempotencyKey(request, record)
	if first, repeated, err := m.reserveKey(ctx, key); repeated || err != nil {
		return first, err
	}
	created, err := place(ctx, create)
	if err != nil && m.inCluster() {
		m.releaseKey(ctx, key, record.ID)
	}
	return created, err
}

// AcceptCreate carries out a create that another node has placed on this host.
func (m *Manager) AcceptCreate(ctx context.Context, create *PendingCreate) (model.Sandbox, error) {
	unlock, err := m.lock(ctx, create.Record.ID)
	if err != nil {
		return model.Sandbox{}, err
	}
	defer unlock()
	return m.CreateHere(ctx, create)
}

// CreateHere needs the sandbox's lock.
func (m *Manager) CreateHere(ctx context.Context, create *PendingCreate) (model.Sandbox, error) {
	return m.create(ctx, create.Record, create.Pooled, "Created from template "+create.Record.TemplateID)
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
	if err := record.Transition(model.Starting, model.Now()); err != nil {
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
		record.RunningSince = model.Now()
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
