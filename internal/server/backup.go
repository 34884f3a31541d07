package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"cubby/internal/client"
	"cubby/internal/proto/local"
	"cubby/internal/server/backup"
	"cubby/internal/server/datadir"
	"cubby/internal/service/project"
	"cubby/internal/storage/db"
)

// Backup has the server that runs on a data directory write a backup, and checks it on its way to w.
func Backup(ctx context.Context, dataDir string, w io.Writer) (backup.Manifest, error) {
	if _, err := os.Stat(filepath.Join(dataDir, identityFile)); err == nil {
		return backup.Manifest{}, backup.ErrInCluster
	}
	url, err := client.LocalServer(dataDir)
	if errors.Is(err, client.ErrNoServer) {
		err = fmt.Errorf("no server is running on %s: start it, or copy the directory with cp -a", dataDir)
	}
	if err == nil && os.Geteuid() != 0 {
		err = errors.New("a backup holds the server's keys, and needs root: run it with sudo")
	}
	if err != nil {
		return backup.Manifest{}, err
	}
	key, err := project.LoadKeyFile(filepath.Join(dataDir, db.KeyFileName))
	if err != nil {
		return backup.Manifest{}, err
	}
	stream, err := client.OpenBackup(ctx, url, http.Header{
		local.BackupTokenHeader: {project.NewTokens(key).For(project.Backup, "")},
	})
	if err != nil {
		return backup.Manifest{}, err
	}
	defer stream.Close()
	return backup.Check(io.TeeReader(stream, w))
}

// Restore fills an empty data directory from a backup.
func Restore(ctx context.Context, dataDir string, r io.Reader) (backup.Manifest, error) {
	dir, lock, err := datadir.Lock(dataDir, datadir.RefuseIfHeld)
	if err != nil {
		return backup.Manifest{}, err
	}
	defer lock.Close()
	if err := backup.RemoveLeftovers(dir); err != nil {
		return backup.Manifest{}, err
	}
	entries, err := os.ReadDir(dir)
	// lost+found is in the root of every ext4 file system.
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool {
		return entry.Name() == datadir.LockFile || entry.Name() == "lost+found"
	})
	if len(entries) > 0 {
		err = fmt.Errorf("%s is not empty (it has %s): move it aside, or choose another with --data-dir", dir, entries[0].Name())
	}
	if err != nil {
		return backup.Manifest{}, err
	}
	return backup.Restore(ctx, r, dir)
}
