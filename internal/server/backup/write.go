package backup

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"cubby/internal/model"
	"cubby/internal/proto/local"
	"cubby/internal/server/datadir"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/service/task"
	"cubby/internal/storage/db"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
	"cubby/internal/util/version"
)

// ErrInCluster refuses a backup of one node, which has little of the cluster's state.
var ErrInCluster = apierr.New(apierr.Invalid,
	"this is a node of a cluster: back up its database, its bucket and CUBBY_SERVER_KEY instead")

// Source is a running server's data.
type Source struct {
	*lifecycle.Stack
	DataDir string
	Tasks   *task.Service

	busy sync.Mutex
}

// RemoveLeftovers deletes what a crash left of a backup or a restore.
func RemoveLeftovers(dataDir string) (err error) {
	leftovers, _ := fs.Glob(os.DirFS(dataDir), workPrefix+"*")
	for _, name := range leftovers {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dataDir, name)))
	}
	return err
}

func (s *Source) Write(ctx context.Context, w io.Writer) error {
	if !s.busy.TryLock() {
		return apierr.New(apierr.Conflict, "another backup is under way")
	}
	defer s.busy.Unlock()
	work, err := os.MkdirTemp(s.DataDir, workPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	// Files that the copied database names must not be deleted until they have been read.
	defer s.Snapshots.PinAll()()
	defer s.Volumes.PinAll()()
	defer s.Tasks.PinAll()()
	compressed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	// Without Close, a failure leaves a stream that no restore takes; Reset waits for writes under way.
	defer compressed.Reset(io.Discard)
	archive := tar.NewWriter(compressed)
	database := filepath.Join(work, db.FileName)
	if err := s.DB.CopyTo(ctx, database); err != nil {
		return err
	}
	copied, err := s.DB.OpenCopy(ctx, database)
	if err != nil {
		return err
	}
	if err := errors.Join(s.addContents(ctx, archive, copied, work), copied.CloseCopy(ctx)); err != nil {
		return err
	}
	if err := addTree(archive, work, db.FileName); err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return compressed.Close()
}

// addContents adds all that comes before the database.
func (s *Source) addContents(ctx context.Context, archive *tar.Writer, copied *db.Store, work string) error {
	manifest := Manifest{Format: formatVersion, Version: version.Get().Version, TakenAt: time.Now().UTC()}
	if err := addManifest(archive, manifest); err != nil {
		return err
	}
	// Running sandboxes come first, so that their snapshots are close in time to the copy of the database.
	skipped, err := s.addRunning(ctx, archive, copied, &manifest)
	if err == nil {
		err = s.noteDamage(ctx, copied, &manifest, skipped)
	}
	if err == nil {
		err = errors.Join(noteDamagedRecords(ctx, copied, &manifest), s.noteDamagedTasks(ctx, copied, &manifest, skipped))
	}
	if err != nil {
		return err
	}
	paths, pathsErr := s.listPaths(ctx, copied, skipped)
	volumes, volumesErr := copied.VolumeIDs(ctx)
	counts, countsErr := copied.Counts(ctx)
	err = errors.Join(pathsErr, volumesErr, countsErr)
	for i := 0; err == nil && i < len(paths); i++ {
		err = addTree(archive, s.DataDir, paths[i])
	}
	for i := 0; err == nil && i < len(volumes); i++ {
		err = s.addVolume(archive, work, volumes[i])
	}
	if err != nil {
		return err
	}
	manifest.Paused, manifest.Volumes = counts.Sandboxes[string(model.Paused)], len(volumes)
	return addManifest(archive, manifest)
}

// listPaths returns the possible paths of every file that the records name, except the skipped ones.
func (s *Source) listPaths(ctx context.Context, records *db.Store, skipped map[string]bool) (paths []string, err error) {
	named, namedErr := records.Referenced(ctx)
	tasks, tasksErr := records.TaskOwners(ctx)
	// No record names these.
	for _, pattern := range []string{db.KeyFileName, local.AdminKeyFile, path.Join(datadir.Images, image.RecipePattern)} {
		found, _ := fs.Glob(os.DirFS(s.DataDir), pattern)
		paths = append(paths, found...)
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if name != "" && !skipped[name] {
			paths = append(paths, path.Join(datadir.Images, image.FileName(name)),
				path.Join(snapstore.SnapshotsDir, name), path.Join(snapstore.BinariesDir, name))
		}
	}
	for _, each := range tasks {
		if !skipped[each[1]] {
			paths = append(paths, path.Join(datadir.Blobs, task.FolderOf(each[0], each[1])))
		}
	}
	return paths, errors.Join(namedErr, tasksErr)
}

func addManifest(archive *tar.Writer, manifest Manifest) error {
	encoded, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	header := tar.Header{Name: manifestName, Mode: 0o600, Size: int64(len(encoded)), ModTime: manifest.TakenAt}
	return addEntry(archive, header, bytes.NewReader(encoded))
}

func addEntry(archive *tar.Writer, header tar.Header, content io.Reader) error {
	if err := archive.WriteHeader(&header); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}

// addTree adds a file, or those in a folder. None of them is ever changed in place; what is not there is left out.
func addTree(archive *tar.Writer, root, top string) error {
	return fs.WalkDir(os.DirFS(root), top, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && path.Ext(name) != ".draft" {
			err = addFile(archive, root, name)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func addFile(archive *tar.Writer, root, name string) error {
	file, err := os.Open(filepath.Join(root, name))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header := tar.Header{Name: name, Mode: int64(info.Mode().Perm()), Size: info.Size(), ModTime: info.ModTime()}
	return addEntry(archive, header, file)
}
