package sandbox

import (
	"context"

	"cubby/internal/model"
)

// VerifySnapshot reads every byte of this host's copy of a snapshot. Summed is false for one that an earlier build saved.
func (m *Manager) VerifySnapshot(ctx context.Context, snapshot model.Snapshot) (summed bool, err error) {
	defer m.Vault.Pin(snapshot.ID)()
	// A copy that is on its way from the bucket is no damaged one.
	if m.Vault.Has(snapshot.ID) {
		if err := m.fetchMissing(ctx, model.MachineSpec{Snapshot: model.Snapshot{ID: snapshot.ID}}); err != nil {
			return false, err
		}
	}
	return m.Vault.Inspect(ctx, snapshot.ID, snapshot.HasMemory())
}

// VerifyCaches reads the cached memory of templates. It tells report of each, with its template if that is among sources.
func (m *Manager) VerifyCaches(ctx context.Context, sources []model.Source, report func(id string, source *model.Source, err error)) error {
	owners := map[string]*model.Source{}
	for _, source := range sources {
		owners[m.warmID(source)] = &source
	}
	ids, err := m.Vault.Caches()
	for _, id := range ids {
		// The lock keeps it from being taken again meanwhile.
		unlock, err := m.locks.lock(ctx, id)
		if err != nil {
			return err
		}
		if _, err := m.Vault.Inspect(ctx, id, true); m.Vault.Has(id) {
			report(id, owners[id], err)
		}
		unlock()
	}
	return err
}
