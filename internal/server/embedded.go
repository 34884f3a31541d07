package server

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"cubby/internal/server/datadir"
	"cubby/internal/service/project"
	"cubby/internal/storage/db"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/ids"
)

// embeddedDir, in the data directory, holds a data directory for each embedded server.
const embeddedDir = "embedded"

// StartEmbedded starts a private server for one command. It shares only built
// images with dataDir, so any number can run beside each other and beside a real
// one. Its Close kills its sandboxes and removes its files.
func StartEmbedded(ctx context.Context, dataDir string) (*Server, error) {
	// Until the new server holds its own lock, another embedded server would clean it up as crashed.
	home, lock, err := datadir.Lock(filepath.Join(dataDir, embeddedDir), datadir.WaitIfHeld)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	entries, _ := os.ReadDir(home)
	for _, entry := range entries {
		if entry.IsDir() {
			if crashed, err := startPrivate(ctx, dataDir, filepath.Join(home, entry.Name())); err == nil {
				_ = crashed.Close() // The next embedded server tries again.
			}
		}
	}
	return startPrivate(ctx, dataDir, filepath.Join(home, ids.New()))
}

func startPrivate(ctx context.Context, shared, private string) (*Server, error) {
	config := DefaultConfig()
	config.Listen, config.DataDir, config.APIKey, config.PoolSize = "127.0.0.1:0", private, project.NewKey(), 0
	config.BaseImage, config.Prebuild = os.Getenv("CUBBY_BASE_IMAGE"), false
	if _, err := os.Stat(private); err != nil {
		shareCaches(shared, private)
	}
	s, err := Start(ctx, config)
	if err != nil {
		return nil, err
	}
	stop := s.cleanups
	s.cleanups = []func() error{func() error {
		killErr := s.killAll()
		s.cleanups = stop
		if err := errors.Join(killErr, s.Close()); err != nil {
			return err
		}
		shareCaches(private, shared)
		return os.RemoveAll(private)
	}}
	return s, nil
}

func (s *Server) killAll() error {
	ctx := context.Background()
	records, _, err := s.store.Sandboxes(ctx, db.SandboxFilter{Project: project.Default}, db.Page{})
	for _, record := range records {
		// One whose deadline has passed may end by itself meanwhile.
		_ = s.sandboxes.Kill(ctx, record.Project, record.ID)
	}
	return err
}

func shareCaches(from, to string) {
	for _, cache := range []string{datadir.Images, snapstore.BinariesDir} {
		image.Share(filepath.Join(from, cache), filepath.Join(to, cache))
	}
}
