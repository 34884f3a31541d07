package sandbox

import (
	"context"

	"cubby/internal/model"
	"cubby/internal/util/ids"
)

// DropMemory makes a paused sandbox one that was paused with its files only.
func (m *Manager) DropMemory(ctx context.Context, project, id string) error {
	return m.tell(ctx, order{Verb: toDropMemory, Project: project, ID: id})
}

// dropMemory moves the files to a snapshot of their own. The old one then goes as any other
// does: after the record has changed, from the bucket too, and not while a backup reads it.
func (m *Manager) dropMemory(ctx context.Context, record model.Sandbox) error {
	old := record.Spec.Snapshot
	// Earlier builds changed the record, and kept the memory.
	if record.State != model.Paused || !old.HasMemory() && !m.Vault.HasMemory(old.ID) {
		return nil
	}
	if err := m.extractFiles(ctx, record); err != nil {
		return err
	}
	id := ids.New()
	defer m.Vault.Pin(id)()
	err := m.Vault.CopyFiles(old.ID, id)
	if err == nil {
		record.Spec.Snapshot = model.Snapshot{ID: id, Bytes: m.Vault.Size(id)}
		err = m.Keep(ctx, record.Spec)
	}
	if err == nil {
		err = m.update(ctx, record, nil, info("paused", "Its memory was dropped, and its files kept"))
	}
	if err == nil {
		m.dropSnapshot(old.ID)
	}
	return err
}

// SavedFiles gives the path of a pinned snapshot's tar of files, having checked it.
func (m *Manager) SavedFiles(ctx context.Context, id string) (string, error) {
	return m.Vault.FilesPath(id), m.checkOrRefetch(ctx, id, m.Vault.CheckFiles)
}

// extractFiles gives the snapshot in a record's blueprint a tar of its files.
// Only the build that saved the memory can read them out of it.
func (m *Manager) extractFiles(ctx context.Context, record model.Sandbox) error {
	id := record.Spec.Snapshot.ID
	unlock, err := m.locks.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if err := m.Fetch(ctx, record.Spec); err != nil {
		return err
	}
	if memory := record.Spec.Snapshot.HasMemory(); !memory || m.Vault.HasFiles(id) {
		// A damaged tar is made again, if there is memory to make it from.
		if _, err := m.SavedFiles(ctx, id); !memory || !IsDamage(err) {
			return err
		}
	}
	// It is never furnished, so for the moment that it runs it can reach nothing.
	c, err := m.startMachine(ctx, record.Spec, m.need(record.Spec), model.Settings{Trust: record.Settings.Trust}, forFiles)
	if err != nil {
		return err
	}
	resume := func() {}
	err = m.Vault.AddFiles(id, m.saver(ctx, c, &resume))
	c.destroy()
	resume()
	return err
}
