package server

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"cubby/internal/proto/local"
	"cubby/internal/server/datadir"
	"cubby/internal/service/project"
	"cubby/internal/storage/blob"
	"cubby/internal/storage/db"
	"cubby/internal/util/wait"
)

func (s *Server) openStore(ctx context.Context) error {
	s.Key, s.serverKey = s.config.APIKey, s.config.Cluster.ServerKey
	open := s.openFiles
	if s.config.Cluster.DatabaseURL != "" {
		open = s.openCluster
	}
	records, err := open(ctx)
	if err != nil {
		return err
	}
	s.store, s.keys, s.tokens = records, project.NewKeys(records), project.NewTokens(s.serverKey)
	if s.secrets, err = project.NewSecrets(records, s.serverKey); err != nil {
		return err
	}
	return s.keys.SetAdminKey(ctx, s.Key)
}

// openFiles opens the database and the keys of a single server.
func (s *Server) openFiles(ctx context.Context) (*db.Store, error) {
	if _, err := os.Stat(s.path(identityFile)); err == nil {
		return nil, fmt.Errorf("%s belongs to a node of a cluster: give its database-url and blob-url, "+
			"or choose another with --data-dir", s.config.DataDir)
	}
	var err error
	if s.serverKey, err = project.LoadKeyFile(s.path(db.KeyFileName)); err == nil && s.Key == "" {
		s.Key, err = project.LoadKeyFile(s.path(local.AdminKeyFile))
	}
	if err != nil {
		return nil, err
	}
	records, err := db.Open(ctx, s.path(db.FileName))
	if err != nil {
		return nil, err
	}
	s.onClose(records.Close)
	// A failure does not stop the start: plain records stay readable, and only a running server can free a full disk.
	if records.EncryptOldRecords(ctx) != nil {
		s.encryptInBackground(ctx, records)
	}
	return records, nil
}

func (s *Server) openBlobs() (blob.Store, error) {
	if node := s.node; node != nil {
		return node.Fence(s.member.bucket), nil
	}
	folder, err := blob.OpenFolder(s.path(datadir.Blobs))
	if err == nil {
		s.onClose(folder.Close)
	}
	return folder, err
}

var encryptBackoff = wait.Backoff{Min: 4 * time.Second, Max: time.Minute}

// encryptInBackground encrypts the records that an earlier release stored as plain text, and retries until it succeeds.
func (s *Server) encryptInBackground(ctx context.Context, records *db.Store) {
	s.inBackground(ctx, func(ctx context.Context) {
		// Retry fails only when the server closes, and the next start continues the work.
		_ = wait.Retry(ctx, encryptBackoff, wait.Always, func() error {
			err := records.EncryptOldRecords(ctx)
			if err != nil && ctx.Err() == nil {
				slog.Warn("cannot encrypt older records yet; will try again", "error", err)
			}
			return err
		})
	})
}
