package server

import (
	"context"
	"log/slog"
	"time"

	"cubby/internal/storage/db"
	"cubby/internal/util/wait"
)

const (
	upgradeCheckInterval = 2 * time.Second
	longestEncryptRetry  = time.Minute
	// plainWriteTimeout outlasts a write that began before the node took to encrypting.
	plainWriteTimeout = time.Minute
)

// encryptInCluster encrypts the records as soon as every node can read them, which in a rolling
// upgrade is when the last old one has left.
func (s *Server) encryptInCluster(ctx context.Context) error {
	records := s.member.records
	if begun, err := records.BeginEncrypting(ctx); err != nil {
		return err
	} else if !begun {
		slog.Info("records are encrypted once all nodes are upgraded")
	}
	s.encryptInBackground(ctx, records.Store, records.BeginEncrypting)
	return nil
}

// encryptInBackground encrypts the older records once begin allows it, and tries until that is done.
func (s *Server) encryptInBackground(ctx context.Context, records *db.Store, begin func(context.Context) (bool, error)) {
	encrypt := func(ctx context.Context) {
		for pause := upgradeCheckInterval; ctx.Err() == nil; {
			begun, err := begin(ctx)
			if begun {
				if err = records.EncryptOldRecords(ctx); err == nil {
					return
				}
			}
			if err == nil {
				pause = upgradeCheckInterval
			} else if ctx.Err() == nil {
				slog.Warn("cannot encrypt older records yet; will try again", "error", err)
				pause = min(2*pause, longestEncryptRetry)
			}
			_ = wait.For(ctx, pause) // The loop sees a cancellation.
		}
	}
	s.inBackground(ctx, func(ctx context.Context) {
		encrypt(ctx)
		if wait.For(ctx, plainWriteTimeout) == nil {
			encrypt(ctx)
		}
	})
}
