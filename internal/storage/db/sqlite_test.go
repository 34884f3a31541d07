package db

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestANewerDatabaseIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), FileName)
	s, err := Open(t.Context(), path)
	if err == nil {
		_, err = s.engine.(*sqliteFile).writer.Exec(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)`)
		s.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), "upgrade Cubby") {
		t.Fatalf("got %v", err)
	}
}
