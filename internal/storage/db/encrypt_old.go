package db

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"cubby/internal/util/headroom"
)

// rewriteRows is smaller than batchRows, since a task's input holds its files.
const rewriteRows = 32

// EncryptOldRecords encrypts the records that were stored as plain text, and wipes SQLite's free pages. It continues
// where an interrupted call stopped, and is quick when nothing is left. It fails rather than fill the disk.
func (s *Store) EncryptOldRecords(ctx context.Context) error {
	if s.key == nil {
		return errors.New("the store has no key")
	}
	ctx = asMaintenance(ctx)
	file, isFile := s.engine.(*sqliteFile)
	for _, column := range encryptedColumns {
		for {
			cells, err := queryAll(ctx, s, column.scanCell, column.selectWhere("<>", rewriteRows))
			if err == nil && len(cells) > 0 && isFile {
				err = file.expectRewrite()
			}
			if err == nil && len(cells) > 0 {
				err = s.writeLazily(ctx, func(tx txn) error { return s.encryptCells(tx, column, cells) })
			}
			if err != nil {
				return fmt.Errorf("encrypting %s: %w", column.table, err)
			}
			if len(cells) < rewriteRows {
				break
			}
		}
	}
	if isFile {
		if err := file.vacuumIfDue(ctx); err != nil {
			return fmt.Errorf("wiping the database's free space: %w", err)
		}
	}
	return nil
}

// expectRewrite fails unless the disk has room for two more copies of the database, which is what VACUUM takes.
func (f *sqliteFile) expectRewrite() error {
	info, err := os.Stat(f.path)
	if err != nil {
		return err
	}
	// Closing a descriptor of the file itself would drop SQLite's locks.
	dir, err := os.Open(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return headroom.Guard(dir).Expect(2 * info.Size())
}

// encryptCells skips a value that has changed since it was read.
func (s *Store) encryptCells(tx txn, column encryptedColumn, cells []cell) error {
	for _, each := range cells {
		match := conditions{args: []any{s.encrypt(column, each.value, each.row...)}}
		match.add(column.name+" = ?", each.value)
		for i, name := range column.key {
			match.add(name+" = ?", each.row[i])
		}
		if err := tx.exec(`UPDATE `+column.table+` SET `+column.name+` = $1`+match.where(), match.args...); err != nil {
			return err
		}
	}
	return tx.exec(`INSERT INTO vacuum_due (due) VALUES (TRUE) ON CONFLICT DO NOTHING`)
}

func (f *sqliteFile) vacuumIfDue(ctx context.Context) error {
	var due, busy bool
	if err := f.writer.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM vacuum_due)`).Scan(&due); err != nil || !due {
		return err
	}
	if err := f.expectRewrite(); err != nil {
		return err
	}
	_, vacuumErr := f.writer.ExecContext(ctx, `VACUUM`)
	// Checkpoint even after a failure, to free the disk space that VACUUM took.
	err := f.writer.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, new(int), new(int))
	if err := errors.Join(vacuumErr, err); err != nil {
		return err
	}
	if busy {
		return errors.New("another program is reading the database")
	}
	_, err = f.writer.ExecContext(ctx, `DELETE FROM vacuum_due`)
	return err
}
