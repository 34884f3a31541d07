package db

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestFlawsOfTheDatabaseFileAreFound(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), FileName)
	s, err := Open(ctx, path)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	var page, pageBytes int64
	writer := s.engine.(*sqliteFile).writer
	_, err = writer.ExecContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`)
	if err == nil {
		err = writer.QueryRowContext(ctx, `SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size
			WHERE name = 'volumes'`).Scan(&page, &pageBytes)
	}
	if flaws, checkErr := s.Flaws(ctx); err != nil || checkErr != nil || len(flaws) > 0 {
		t.Fatal(flaws, checkErr, err)
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := file.WriteAt(bytes.Repeat([]byte{0xff}, 16), (page-1)*pageBytes); err != nil {
		t.Fatal(err)
	}
	if flaws, err := s.Flaws(ctx); err != nil || len(flaws) == 0 {
		t.Fatal(flaws, err)
	}
}
