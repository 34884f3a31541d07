package db

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"cubby/internal/storage/db/seal"
)

const KeyFileName = "server.key"

// sealedPrefix starts an encrypted value. It is not valid JSON, so a release without encryption cannot misread it.
const sealedPrefix = "sealed:"

var errNoKey = errors.New("it is encrypted, and no " + KeyFileName + " lies beside the database (a copy needs OpenCopy)")

// encryptedColumn may hold variables or header values. It is encrypted whole, so that no new field can be forgotten.
type encryptedColumn struct {
	table, name string
	// key is the table's primary key. A value is bound to its row, and cannot be decrypted in another.
	key []string
}

var (
	sandboxRecord = encryptedColumn{"sandboxes", "record", []string{"id"}}
	buildSpec     = encryptedColumn{"builds", "blueprint", []string{"id"}}
	taskRecord    = encryptedColumn{"tasks", "record", []string{"id"}}
	taskInput     = encryptedColumn{"task_inputs", "input", []string{"task_id"}}
	sessionPlace  = encryptedColumn{"task_sessions", "place", []string{"project", "owner", "name"}}
	// A request's hash would confirm a guess at its variables.
	taskHash   = encryptedColumn{"tasks", "request_hash", []string{"id"}}
	createHash = encryptedColumn{"idempotency_keys", "request_hash", []string{"project", "name"}}

	encryptedColumns = []encryptedColumn{sandboxRecord, buildSpec, taskRecord, taskInput, sessionPlace, taskHash, createHash}
)

func (c encryptedColumn) owner(row []string) string {
	return c.table + "." + c.name + "\x00" + strings.Join(row, "\x00")
}

// selectWhere returns a query for scanCell. With "<>" it matches a partial index, word for word.
func (c encryptedColumn) selectWhere(comparison string, limit int) string {
	return fmt.Sprintf(`SELECT %s, %s FROM %s WHERE substr(%[1]s, 1, 7) %[4]s 'sealed:' LIMIT %d`,
		c.name, strings.Join(c.key, ", "), c.table, comparison, limit)
}

// cell is a stored value, and the key of its row.
type cell struct {
	value string
	row   []string
}

func (c encryptedColumn) scanCell(rows *sql.Rows, found *cell) error {
	found.row = make([]string, len(c.key))
	into := []any{&found.value}
	for i := range found.row {
		into = append(into, &found.row[i])
	}
	return rows.Scan(into...)
}

// ReadKeyFile returns the key in a file, however an editor saved it.
func ReadKeyFile(path string) (string, error) {
	content, err := os.ReadFile(path)
	key := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	switch {
	case err != nil || key != "":
		return key, err
	case filepath.Base(path) == KeyFileName:
		return "", fmt.Errorf("%s is empty: put the original back, from a backup if need be, "+
			"since no other key opens the records and secrets", path)
	}
	return "", fmt.Errorf("%s is empty: restore it, or remove it to have a new key made", path)
}

func recordsKey(serverKey string) (*seal.Key, error) {
	return seal.NewKey(serverKey, "cubby records 1")
}

// UseKey makes a node encrypt what it writes and decrypt what it reads. It must precede any use of encrypted records.
func (s *Shared) UseKey(serverKey string) (err error) {
	s.key, err = recordsKey(serverKey)
	return err
}

// checkKey verifies the key against a stored test value, so that damage to the only record is not mistaken for a wrong
// key.
func (s *Store) checkKey(ctx context.Context) error {
	const name = "records key"
	proof, err := queryOne(ctx, s, scanValue[string], `SELECT value FROM accords WHERE name = $1`, name)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	if _, err := s.key.Open(name, proof); err == nil {
		return nil
	}
	if err := s.tryKeyOnRecords(ctx); err != nil {
		return err
	}
	// On a full disk this is left to the next start.
	_ = s.execLazily(ctx, `INSERT INTO accords (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE
		SET value = excluded.value`, name, s.key.Seal(name, ""))
	return nil
}

// tryKeyOnRecords tries several values, so that one damaged record is not mistaken for a wrong key.
func (s *Store) tryKeyOnRecords(ctx context.Context) error {
	var decryptErr error
	for _, column := range encryptedColumns {
		cells, err := queryAll(ctx, s, column.scanCell, column.selectWhere("=", 3))
		if err != nil {
			return err
		}
		for _, each := range cells {
			if _, decryptErr = s.decrypt(column, each.value, each.row...); decryptErr == nil {
				return nil
			}
		}
	}
	return decryptErr
}

func (s *Store) encrypt(column encryptedColumn, plain string, row ...string) string {
	if s.key == nil {
		return plain
	}
	return sealedPrefix + s.key.Seal(column.owner(row), plain)
}

// decrypt returns a value that was stored as plain text unchanged.
func (s *Store) decrypt(column encryptedColumn, stored string, row ...string) (plain string, err error) {
	sealed, isSealed := strings.CutPrefix(stored, sealedPrefix)
	switch {
	case !isSealed:
		return stored, nil
	case s.key == nil:
		return "", fmt.Errorf("reading %s in %s: %w", strings.Join(row, "/"), column.table, errNoKey)
	}
	if plain, err = s.key.Open(column.owner(row), sealed); err != nil {
		return "", column.damaged(row...)
	}
	return plain, nil
}

func (s *Store) encryptJSON(column encryptedColumn, value any, row ...string) (string, error) {
	encoded, err := json.Marshal(value)
	return s.encrypt(column, string(encoded), row...), err
}

func (s *Store) decryptJSON(column encryptedColumn, stored string, into any, row ...string) error {
	plain, err := s.decrypt(column, stored, row...)
	if err == nil && json.Unmarshal([]byte(plain), into) != nil {
		return column.damaged(row...)
	}
	return err
}

// jobArguments is River's column, of which a job encrypts only its credentials.
var jobArguments = encryptedColumn{table: "river_job", name: "args"}

// EncryptForJob encrypts a credential in the arguments of the job that id names.
func (s *Store) EncryptForJob(id, plain string) string { return s.encrypt(jobArguments, plain, id) }

func (s *Store) DecryptForJob(id, stored string) (string, error) {
	return s.decrypt(jobArguments, stored, id)
}
