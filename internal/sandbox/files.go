package sandbox

import (
	"context"

	"cubby/internal/store"
)

// DropMemory makes a paused sandbox one that was paused with its files only.
func (m *Manager) DropMemory(ctx context.Context, project, id string) error {
	return m.tell(ctx, order{Verb: toDropMemory, Project: project, ID: id})
}

func (m *Manager) dropMemory(ctx context.Context, record store.Sandbox) error {
	if record.State != store.Paused || !record.Blueprint.Snapshot.HasMemory() {
		return nil
	}
	if err := m.extractFiles(ctx, record); err != nil {
		return err
	}
	record.Blueprint.Snapshot.Binary, record.Blueprint.Snapshot.Bytes = "", m.Vault.Size(record.Blueprint.Snapshot.ID)
	if err := m.Keep(ctx, record.Blueprint); err != nil {
		return err
	}
	return m.update(ctx, record, nil, info("paused", "Its memory was dropped, and its files kept"))
}

// SavedFiles gives the path of a pinned snapshot's tar of files, having checked it.
func (m *Manager) SavedFiles(ctx context.Context, id string) (string, error) {
	return m.Vault.FilesPath(id), m.Vault.CheckFiles(ctx, id)
}

// extractFiles gives the snapshot in a record's blueprint a tar of its files.
// Only the build that saved the memory can read them out of it.
func (m *Manager) extractFiles(ctx context.Context, record store.Sandbox) error {
	id := record.Blueprint.Snapshot.ID
	unlock, err := m.locks.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if err := m.Fetch(ctx, record.Blueprint); err != nil {
		return err
	}
	if _, err := m.SavedFiles(ctx, id); err == nil || !record.Blueprint.Snapshot.HasMemory() {
		return err
	}
	// It is never furnished, so for the moment that it runs it can reach nothing.
	c, err := m.startMachine(ctx, record.Blueprint, m.need(record.Blueprint), store.Settings{Trust: record.Settings.Trust}, forFiles)
	if err != nil {
		return err
	}
	resume := func() {}
	err = m.Vault.AddFiles(id, m.saver(ctx, c, &resume))
	c.destroy()
	resume()
	return err
}
