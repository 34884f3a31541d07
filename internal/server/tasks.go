package server

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/pflag"

	"cubby/internal/service/task"
	"cubby/internal/storage/blob"
	"cubby/internal/util/duration"
)

const blobsDir = "blobs"

// TaskConfig is the part of the settings that is about tasks.
type TaskConfig struct {
	MaxRunning int
	Retention  time.Duration
	StorageMB  int
}

var defaultTaskConfig = TaskConfig{MaxRunning: 64, Retention: 7 * 24 * time.Hour, StorageMB: 1024}

func (c *TaskConfig) addFlags(flags *pflag.FlagSet) {
	flags.IntVar(&c.MaxRunning, "max-tasks", c.MaxRunning, "how many tasks run at once; others wait their turn")
	flags.Var(duration.Setting(&c.Retention), "task-retention",
		"how long a task's output and artifacts are kept after its end, and a session after its last task")
	flags.IntVar(&c.StorageMB, "task-storage-mb", c.StorageMB, "the most that a task's output may take, and again its artifacts")
}

func (c TaskConfig) check() error {
	const century = 100 * 365 * 24 * time.Hour
	switch {
	case c.MaxRunning < 1:
		return errors.New("max-tasks must be 1 or more")
	case c.Retention < time.Second || c.Retention > century:
		return errors.New("task-retention must be from a second to 100 years")
	case c.StorageMB < 1 || c.StorageMB > 1<<30:
		return errors.New("task-storage-mb must be from 1 to 1073741824")
	}
	return nil
}

func (s *Server) openBlobs() (blob.Store, error) {
	if node := s.node; node != nil {
		return node.Fence(s.member.bucket), nil
	}
	folder, err := blob.OpenFolder(s.path(blobsDir))
	if err == nil {
		s.onClose(folder.Close)
	}
	return folder, err
}

func (s *Server) startTasks(ctx context.Context, blobs blob.Store) (err error) {
	s.tasks, err = task.Start(ctx, task.Config{
		Store:      s.store,
		Blobs:      blobs,
		Sandboxes:  s.sandboxes,
		Profiles:   s.profiles,
		Secrets:    s.secrets,
		IsLeader:   s.node.IsLeader,
		Webhooks:   s.gateway.Dialer.Transport(),
		MaxRunning: s.config.Tasks.MaxRunning,
		Retention:  s.config.Tasks.Retention,
		MaxBytes:   int64(s.config.Tasks.StorageMB) << 20,
	})
	if err != nil {
		return err
	}
	s.onClose(s.tasks.Close)
	return nil
}
