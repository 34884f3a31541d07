package sandbox

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
)

func TestLogsArePrunedOnScheduleAndNotAtEachCollection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		keyErr := os.WriteFile(filepath.Join(dir, "server.key"), []byte("the key"), 0o600)
		records, storeErr := db.Open(t.Context(), filepath.Join(dir, db.FileName))
		kept, vaultErr := snapstore.Open(dir)
		images, imagesErr := image.Open(filepath.Join(dir, "images"))
		if err := errors.Join(keyErr, storeErr, vaultErr, imagesErr); err != nil {
			t.Fatal(err)
		}
		defer records.Close()
		m := &Manager{Config: Config{Store: records, Vault: kept, Images: images, Yard: new(hostenv.StateDir)}, collectSoon: make(chan struct{}, 1)}
		m.ctx, m.cancel = context.WithCancel(t.Context())
		m.background(m.tidy)
		defer m.workers.Wait()
		defer m.cancel()
		synctest.Wait()

		ended := model.Sandbox{ID: "ended", Project: "default"}
		if err := records.AddEvents(m.ctx, ended, model.Event{At: time.Now().Add(-2 * historyLife)}); err != nil {
			t.Fatal(err)
		}
		wantEvents := func(want int) {
			t.Helper()
			synctest.Wait()
			if log, err := records.Events(m.ctx, ended.Project, ended.ID, time.Unix(0, 0), 10); err != nil || len(log) != want {
				t.Fatalf("the log has %d events and %v, want %d", len(log), err, want)
			}
		}
		m.CollectSoon()
		wantEvents(1)
		time.Sleep(tidyInterval)
		wantEvents(0)
	})
}
