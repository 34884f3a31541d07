package server

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"cubby/internal/wait"
)

const (
	upgradeCheckInterval = 2 * time.Second
	// plainWritePatience outlasts a write that began before the node took to encrypting.
	plainWritePatience = time.Minute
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
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	s.onClose(func() error { cancel(); running.Wait(); return nil })
	encrypt := func() {
		for ctx.Err() == nil {
			begun, err := records.BeginEncrypting(ctx)
			if begun {
				if err = records.EncryptOldRecords(ctx); err == nil {
					return
				}
			}
			if err != nil && ctx.Err() == nil {
				slog.Warn("cannot encrypt older records yet; will try again", "error", err)
			}
			_ = wait.For(ctx, upgradeCheckInterval) // The loop sees a cancellation.
		}
	}
	running.Go(func() {
		encrypt()
		if wait.For(ctx, plainWritePatience) == nil {
			encrypt()
		}
	})
	return nil
}
