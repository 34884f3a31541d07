package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"

	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
	"cubby/internal/util/keylock"
	"cubby/internal/util/workgroup"
)

// maxRetakes bounds how often one launch has its template's warm snapshot taken again.
const maxRetakes = 4

type WarmerConfig struct {
	Host      *machine.Host
	Runtimes  machine.Runtimes
	Snapshots *snapstore.Store
	Work      *workgroup.Group
	// MaxProcesses is part of a snapshot's identity, since the saved kernel enforces it.
	MaxProcesses int
}

// Warmer launches the first machine of a sandbox. It keeps a warm snapshot of each template build:
// the memory of a machine whose service is up, which is restored in place of a boot.
type Warmer struct {
	config WarmerConfig
	// locks has a key for each warm snapshot, held while that is taken, removed or verified.
	locks keylock.Locks
	// taken counts the snapshots taken, so that a launch can tell whether another has replaced a bad one.
	taken atomic.Int64
}

// NewWarmer returns a warmer that uses whatever snapshots are cached already.
func NewWarmer(config WarmerConfig) *Warmer { return &Warmer{config: config} }

// Warm takes a template build's warm snapshot unless it is cached. For a runtime that cannot save memory,
// it only checks that a machine starts. Output takes what the start and ready commands print.
func (w *Warmer) Warm(ctx context.Context, source model.Source, output io.Writer) error {
	return w.config.Work.Do(ctx, func(ctx context.Context) error {
		if !w.savesMemory(source) {
			m, err := w.boot(ctx, source, output)
			if err == nil {
				m.Remove()
			}
			return err
		}
		defer w.config.Snapshots.Pin(w.snapshotID(source))()
		return w.ensureSnapshot(ctx, source, output)
	})
}

// Launch starts a never-used machine of a record's template, in the fastest way that the record allows.
func (w *Warmer) Launch(ctx context.Context, record model.Sandbox, purpose machine.Purpose) (*machine.Machine, error) {
	switch {
	case record.Spec.Snapshot.HasMemory():
		return w.config.Host.Launch(ctx, record, purpose)
	case w.config.Runtimes.SavesMemory(record):
		return w.restore(ctx, record, purpose)
	case !record.Spec.HasService() || w.config.Runtimes.NeedsBoot(record):
		// A machine that has volumes from its boot must be under their owner's network policy from then on.
		return w.config.Host.LaunchWithService(ctx, record, purpose, nil)
	}
	// The service starts before the machine is anybody's, as it does for a warm snapshot,
	// so that a sandbox is the same whether or not it comes from a pool.
	m, err := w.config.Host.LaunchWithService(ctx, machine.Unowned(record.Source, false), purpose, nil)
	if err != nil {
		return nil, err
	}
	return removeIfFailed(m, m.Init(ctx, record))
}

func removeIfFailed(m *machine.Machine, err error) (*machine.Machine, error) {
	if err != nil {
		m.Remove()
		return nil, err
	}
	return m, nil
}

// restore launches a machine from the warm snapshot. That is only a cache, so one that fails is taken again.
func (w *Warmer) restore(ctx context.Context, record model.Sandbox, purpose machine.Purpose) (*machine.Machine, error) {
	source, snapshots := record.Source, w.config.Snapshots
	id := w.snapshotID(source)
	record.Spec.Snapshot = model.Snapshot{ID: id, Binary: snapshots.Binary}
	for retakes := 0; ; retakes++ {
		unpin := snapshots.Pin(id)
		if err := w.ensureSnapshot(ctx, source, nil); err != nil {
			unpin()
			return nil, err
		}
		taken := w.taken.Load()
		m, err := w.config.Host.Launch(ctx, record, purpose)
		unpin()
		_, isRefusal := errors.AsType[*apierr.Error](err)
		if err == nil || isRefusal || errors.Is(err, image.ErrDamaged) || retakes == maxRetakes || ctx.Err() != nil {
			return m, err
		}
		// A snapshot that is new, undamaged and still the same would fail again.
		if retakes > 0 && snapshots.CheckMemory(ctx, id) == nil && w.taken.Load() == taken {
			return nil, err
		}
		slog.Warn("retaking a template's memory snapshot", "template", source.TemplateID, "error", err)
		unlock, err := w.locks.Lock(ctx, id)
		if err != nil {
			return nil, err
		}
		// Another launch that failed in the same way may have retaken it already.
		if w.taken.Load() == taken {
			snapshots.Remove(id)
		}
		unlock()
	}
}

// ensureSnapshot takes the warm snapshot, which the caller has pinned, unless it is cached.
func (w *Warmer) ensureSnapshot(ctx context.Context, source model.Source, output io.Writer) error {
	id := w.snapshotID(source)
	if w.config.Snapshots.Cached(id) {
		return nil
	}
	unlock, err := w.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if w.config.Snapshots.Cached(id) {
		return nil
	}
	// A service can take minutes to come up, and a stopping server must not wait for that.
	return w.config.Work.Do(ctx, func(ctx context.Context) error {
		m, err := w.boot(ctx, source, output)
		if err != nil {
			return err
		}
		resume, err := m.SaveAndHalt(ctx, id, snapstore.Options{Memory: true})
		w.taken.Add(1)
		m.Remove()
		resume()
		return err
	})
}

// boot returns a machine of a template build with its service up and its first command paid for.
func (w *Warmer) boot(ctx context.Context, source model.Source, output io.Writer) (*machine.Machine, error) {
	// A template's service may need the internet to start. Files that a sandbox wrote must not get it that way.
	offline := source.Spec.Snapshot.ID != ""
	m, err := w.config.Host.LaunchWithService(ctx, machine.Unowned(source, offline), machine.ForClient, output)
	if err != nil {
		return nil, err
	}
	return removeIfFailed(m, m.WarmUp(ctx))
}

func (w *Warmer) savesMemory(source model.Source) bool {
	return w.config.Runtimes.Capabilities(source.Spec.Runtime).MemorySnapshots
}

func (w *Warmer) lacksSnapshot(source model.Source) bool {
	return source.Spec.Snapshot.ID == "" && w.savesMemory(source) && !w.config.Snapshots.Cached(w.snapshotID(source))
}

func (w *Warmer) snapshotID(source model.Source) string {
	build := cmp.Or(source.WarmID, source.BuildID)
	return w.config.Snapshots.CacheID(fmt.Sprint(build, source.Spec.Runtime, source.Spec.Size, w.config.MaxProcesses))
}

// Drop removes the warm snapshot of a template build that has left service. Its snapshots at other sizes expire.
func (w *Warmer) Drop(source model.Source) { w.config.Snapshots.Remove(w.snapshotID(source)) }

// Verify reads every warm snapshot, and reports each one, with its template build if that is among sources.
func (w *Warmer) Verify(
	ctx context.Context, sources []model.Source, report func(id string, source *model.Source, err error),
) error {
	owners := map[string]*model.Source{}
	for _, source := range sources {
		owners[w.snapshotID(source)] = &source
	}
	ids, err := w.config.Snapshots.Caches()
	for _, id := range ids {
		unlock, err := w.locks.Lock(ctx, id)
		if err != nil {
			return err
		}
		_, err = w.config.Snapshots.Inspect(ctx, id, true)
		if w.config.Snapshots.Has(id) {
			report(id, owners[id], err)
		}
		unlock()
	}
	return err
}
