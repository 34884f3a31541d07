package db

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"modernc.org/sqlite"
	sqlitelib "modernc.org/sqlite/lib"

	"cubby/internal/storage/db/seal"
	"cubby/internal/util/apierr"
)

// FileName is the name of the database in a data directory.
const FileName = "cubby.db"

type sqliteFile struct {
	// SQLite allows one writer at a time; queueing here is fairer than its busy retries.
	writer       *sql.DB
	readers      *sql.DB
	path, source string
}

// Open opens or creates the SQLite database at path and brings its schema up to date.
// It encrypts under the server key in the same folder, if there is one. OpenCopy opens a copy elsewhere.
func Open(ctx context.Context, path string) (*Store, error) {
	keyFile := filepath.Join(filepath.Dir(path), KeyFileName)
	serverKey, err := ReadKeyFile(keyFile)
	if errors.Is(err, fs.ErrNotExist) {
		return openSQLite(ctx, path, nil)
	} else if err != nil {
		return nil, err
	}
	key, err := recordsKey(serverKey)
	if err != nil {
		return nil, err
	}
	s, err := openSQLite(ctx, path, key)
	if err != nil {
		return nil, err
	}
	if err = s.checkKey(ctx); errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%s is not the key that %s was encrypted with: put the original back, from a backup if need be",
			keyFile, path)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// OpenCopy opens what CopyTo wrote, with this store's key.
func (s *Store) OpenCopy(ctx context.Context, path string) (*Store, error) {
	return openSQLite(ctx, path, s.key)
}

func openSQLite(ctx context.Context, path string, key *seal.Key) (*Store, error) {
	// SQLite creates its journal with the mode of this file.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	file.Close()

	source := url.URL{Scheme: "file", Path: path, RawQuery: url.Values{"_pragma": {
		"busy_timeout(10000)", "journal_mode(WAL)", "synchronous(NORMAL)", "foreign_keys(ON)",
	}}.Encode()}
	f := &sqliteFile{path: path, source: source.String()}
	if f.writer, err = sql.Open("sqlite", f.source); err != nil {
		return nil, err
	}
	f.writer.SetMaxOpenConns(1)
	if f.readers, err = sql.Open("sqlite", f.source+"&_pragma=query_only(ON)"); err != nil {
		return nil, errors.Join(err, f.writer.Close())
	}
	f.readers.SetMaxOpenConns(4)
	f.readers.SetMaxIdleConns(4)
	if err := migrate(ctx, goose.DialectSQLite3, f.writer, f.Jobs()); err != nil {
		return nil, errors.Join(fmt.Errorf("opening %s: %w", path, err), f.Close())
	}
	return &Store{engine: f, key: key}, nil
}

func (f *sqliteFile) Close() error { return errors.Join(f.readers.Close(), f.writer.Close()) }

func (f *sqliteFile) Jobs() riverdriver.Driver[*sql.Tx] { return riversqlite.New(f.writer) }

func (f *sqliteFile) read(ctx context.Context, work func(querier) error) error {
	return work(executor{ctx, f.readers})
}

func (f *sqliteFile) transact(ctx context.Context, synced bool, work func(txn) error) error {
	// Cancellation must not leave it unknown whether the write was committed.
	ctx = context.WithoutCancel(ctx)
	conn, err := f.writer.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if synced {
		if _, err := conn.ExecContext(ctx, "PRAGMA synchronous = FULL"); err != nil {
			return err
		}
		defer func() { _, _ = conn.ExecContext(ctx, "PRAGMA synchronous = NORMAL") }()
	}
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err = work(txn{executor: executor{ctx, tx}, raw: tx}); err == nil {
		err = tx.Commit()
	}
	if refused, ok := errors.AsType[*sqlite.Error](err); ok && refused.Code() == sqlitelib.SQLITE_FULL {
		return apierr.New(apierr.NoSpace, "the host's disk is full: %w", err)
	}
	return err
}
