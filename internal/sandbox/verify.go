package sandbox

import (
	"context"

	"cubby/internal/store"
)

// VerifySnapshot reads every byte of this host's copy of a snapshot. Summed is false for one that an earlier build saved.
func (m *Manager) VerifySnapshot(ctx context.Context, snapshot store.Snapshot) (summed bool, err error) {
	defer m.Vault.Pin(snapshot.ID)()
	// A copy that is on its way from the bucket is no damaged one.
	if m.Vault.Has(snapshot.ID) {
		if err := m.fetchMissing(ctx, store.Blueprint{Snapshot: store.Snapshot{ID: snapshot.ID}}); err != nil {
			return false, err
		}
	}
	return m.Vault.Inspect(ctx, snapshot.ID, snapshot.HasMemory())
}

// VerifyCaches reads the cached memory of templates. It tells report of each, with its template if that is among sources.
func (m *Manager) VerifyCaches(ctx context.Context, sources []store.Source, report func(id string, source *store.Source, err error)) error {
	owners := map[string]*store.Source{}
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
