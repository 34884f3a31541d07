package db

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

const (
	secretColumns = `id, project, name, reference, version, sealed, hosts, metadata, created_at, updated_at`
	selectSecrets = `SELECT ` + secretColumns + ` FROM secrets`
)

func scanSecret(rows *sql.Rows, secret *model.Secret) error {
	return rows.Scan(&secret.ID, &secret.Project, &secret.Name, &secret.Reference, &secret.Version, &secret.Sealed,
		asJSON{&secret.Hosts}, asJSON{&secret.Metadata}, asTime{&secret.CreatedAt}, asTime{&secret.UpdatedAt})
}

// InsertSecret stores a secret, unless its name is taken or the project already has the most that it may.
func (s *Store) InsertSecret(ctx context.Context, secret model.Secret, most int) error {
	return s.write(ctx, func(tx txn) error {
		tooMany := apierr.New(apierr.Conflict, "a project may have %d secrets at most; delete one first", most).
			WithCode("secret_limit_reached")
		if err := tx.checkLimit(most, tooMany, `secrets WHERE project = $1`, secret.Project); err != nil {
			return err
		}
		err := tx.changeRow(`INSERT INTO secrets (`+secretColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
			ON CONFLICT DO NOTHING`, secret.ID, secret.Project, secret.Name, secret.Reference, secret.Version, secret.Sealed,
			asJSON{secret.Hosts}, asJSON{secret.Metadata}, secret.CreatedAt.UnixMicro(), secret.UpdatedAt.UnixMicro())
		return notFoundAs(err,
			apierr.New(apierr.Conflict, "a secret named %q already exists; update it to change its value", secret.Name))
	})
}

// ReviseSecret stores a secret's next version: Sealed and UpdatedAt, and also Hosts and Metadata unless they are nil.
func (s *Store) ReviseSecret(ctx context.Context, next model.Secret) (revised model.Secret, err error) {
	err = s.write(ctx, func(tx txn) error {
		found, err := collect(tx, scanSecret, `UPDATE secrets SET version = version + 1, sealed = $1, updated_at = $2,
			hosts = coalesce(nullif($3, 'null'), hosts), metadata = coalesce(nullif($4, 'null'), metadata)
			WHERE id = $5 AND project = $6 RETURNING `+secretColumns,
			next.Sealed, next.UpdatedAt.UnixMicro(), asJSON{next.Hosts}, asJSON{next.Metadata}, next.ID, next.Project)
		if err != nil || len(found) == 0 {
			return cmp.Or(err, ErrNotFound)
		}
		revised = found[0]
		return nil
	})
	return revised, err
}

func (s *Store) Secret(ctx context.Context, project, idOrName string) (model.Secret, error) {
	return queryOne(ctx, s, scanSecret, selectSecrets+` WHERE project = $1 AND (id = $2 OR name = $2)`, project, idOrName)
}

// SecretByReference finds the secret that a placeholder names.
func (s *Store) SecretByReference(ctx context.Context, project, reference string) (model.Secret, error) {
	return queryOne(ctx, s, scanSecret, selectSecrets+` WHERE project = $1 AND reference = $2`, project, reference)
}

// Secrets lists a page of a project's secrets, and returns the token of the next.
func (s *Store) Secrets(ctx context.Context, project string, page Page) ([]model.Secret, string, error) {
	match := matching("project = ?", project)
	return queryPage(ctx, s, scanSecret, selectSecrets, match, page,
		"created_at", "id", func(secret model.Secret) (time.Time, string) { return secret.CreatedAt, secret.ID })
}

func (s *Store) DeleteSecret(ctx context.Context, secret model.Secret) error {
	return s.exec(ctx, `DELETE FROM secrets WHERE id = $1 AND project = $2`, secret.ID, secret.Project)
}
