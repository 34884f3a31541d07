package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"

	"cubby/internal/client"
	"cubby/internal/proto/local"
	"cubby/internal/server/backup"
	"cubby/internal/service/project"
	"cubby/internal/service/task"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
)

// openBackups returns nil on a node of a cluster.
func (s *Server) openBackups() (*backup.Source, error) {
	if s.node != nil {
		return nil, nil
	}
	source := &backup.Source{
		Stack: s.lifecycle, DataDir: s.config.DataDir, Tasks: s.tasks,
		Always: []string{serverKeyFile, local.AdminKeyFile, path.Join(imagesDir, image.RecipePattern)},
		Named: func(name string) []string {
			return []string{
				path.Join(imagesDir, image.FileName(name)), path.Join(snapstore.SnapshotsDir, name),
				path.Join(snapstore.BinariesDir, name),
			}
		},
		TaskFolder:   func(project, id string) string { return path.Join(blobsDir, task.FolderOf(project, id)) },
		VolumeFolder: func(id string) string { return path.Join(volumesDir, id) },
	}
	return source, backup.RemoveLeftovers(s.config.DataDir)
}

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
	key, err := project.LoadKeyFile(filepath.Join(dataDir, serverKeyFile))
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
	dir, lock, err := lockDir(dataDir, refuseIfHeld)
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
		return entry.Name() == lockFile || entry.Name() == "lost+found"
	})
	if len(entries) > 0 {
		err = fmt.Errorf("%s is not empty (it has %s): move it aside, or choose another with --data-dir", dir, entries[0].Name())
	}
	if err != nil {
		return backup.Manifest{}, err
	}
	return backup.Restore(ctx, r, dir)
}
