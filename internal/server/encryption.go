package server

import (
	"context"
	"log/slog"
	"time"

	"cubby/internal/storage/db"
	"cubby/internal/util/wait"
)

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
