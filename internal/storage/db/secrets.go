package db

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

const (
	secretColumns = `id, project, name, reference, version, sealed, hosts, metadata, created_at, updated_at`
	selectSecrets = `SELECT ` + secretColumns + ` FROM secrets`
)

func scanSecret(rows *sql.Rows) (model.Secret, error) { return readSecret(rows.Scan) }

func readSecret(scan func(...any) error) (secret model.Secret, err error) {
	var hosts, metadata []byte
	var createdAt, updatedAt int64
	err = scan(&secret.ID, &secret.Project, &secret.Name, &secret.Reference, &secret.Version, &secret.Sealed, &hosts,
		&metadata, &createdAt, &updatedAt)
	if err != nil {
		return secret, err
	}
	secret.CreatedAt, secret.UpdatedAt = time.UnixMicro(createdAt).UTC(), time.UnixMicro(updatedAt).UTC()
	return secret, errors.Join(json.Unmarshal(hosts, &secret.Hosts), json.Unmarshal(metadata, &secret.Metadata))
}

// InsertSecret stores a secret, unless its name is taken or the project already has the most that it may.
func (s *Store) InsertSecret(ctx context.Context, secret model.Secret, most int) error {
	hosts, metadata := encodeLabels(secret)
	return s.write(ctx, func(tx txn) error {
		var count int
		if err := tx.QueryRow(`SELECT count(*) FROM secrets WHERE project = $1`, secret.Project).Scan(&count); err != nil {
			return err
		}
		if count >= most {
			return apierr.New(apierr.Conflict, "a project may have %d secrets at most; delete one first", most).
				WithCode("secret_limit_reached")
		}
		err := tx.QueryRow(`INSERT INTO secrets (`+secretColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
			ON CONFLICT DO NOTHING RETURNING id`,
			secret.ID, secret.Project, secret.Name, secret.Reference, secret.Version, secret.Sealed, hosts, metadata,
			secret.CreatedAt.UnixMicro(), secret.UpdatedAt.UnixMicro()).Scan(new(string))
		if errors.Is(err, sql.ErrNoRows) {
			return apierr.New(apierr.Conflict, "a secret named %q already exists; update it to change its value", secret.Name)
		}
		return err
	})
}

// ReviseSecret stores a secret's next version: Sealed and UpdatedAt, and also Hosts and Metadata unless they are nil.
func (s *Store) ReviseSecret(ctx context.Context, next model.Secret) (revised model.Secret, err error) {
	hosts, metadata := encodeLabels(next)
	err = s.write(ctx, func(tx txn) error {
		revised, err = readSecret(tx.QueryRow(`UPDATE secrets SET version = version + 1, sealed = $1, updated_at = $2,
			hosts = coalesce(nullif($3, 'null'), hosts), metadata = coalesce(nullif($4, 'null'), metadata)
			WHERE id = $5 AND project = $6 RETURNING `+secretColumns,
			next.Sealed, next.UpdatedAt.UnixMicro(), hosts, metadata, next.ID, next.Project).Scan)
		return err
	})
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	return revised, err
}

// Secret finds a project's secret by its id or name.
func (s *Store) Secret(ctx context.Context, project, idOrName string) (model.Secret, error) {
	return queryOne(ctx, s, scanSecret, selectSecrets+` WHERE project = $1 AND (id = $2 OR name = $2)`, project, idOrName)
}

// SecretByReference finds the secret that a placeholder names.
func (s *Store) SecretByReference(ctx context.Context, project, reference string) (model.Secret, error) {
	return queryOne(ctx, s, scanSecret, selectSecrets+` WHERE project = $1 AND reference = $2`, project, reference)
}

// Secrets lists a page of a project's secrets, and returns the token of the next.
func (s *Store) Secrets(ctx context.Context, project string, page Page) ([]model.Secret, string, error) {
	var where conditions
	where.add("project = ?", project)
	tail, err := where.paged(page, "created_at", "id")
	if err != nil {
		return nil, "", err
	}
	secrets, err := queryAll(ctx, s, scanSecret, selectSecrets+tail, where.args...)
	secrets, next := cut(secrets, page, func(secret model.Secret) (time.Time, string) { return secret.CreatedAt, secret.ID })
	return secrets, next, err
}

// DeleteSecret removes a secret's record.
func (s *Store) DeleteSecret(ctx context.Context, secret model.Secret) error {
	return s.write(ctx, func(tx txn) error {
		_, err := tx.Exec(`DELETE FROM secrets WHERE id = $1 AND project = $2`, secret.ID, secret.Project)
		return err
	})
}

// encodeLabels returns Hosts and Metadata as JSON, in which nil is null.
func encodeLabels(s model.Secret) (hosts, metadata string) {
	// Strings always encode.
	encodedHosts, _ := json.Marshal(s.Hosts)
	encodedMetadata, _ := json.Marshal(s.Metadata)
	return string(encodedHosts), string(encodedMetadata)
}
