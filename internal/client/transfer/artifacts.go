package transfer

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"path/filepath"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

// GetArtifacts saves a task's artifacts beneath a directory, each whole or not at all.
func GetArtifacts(ctx context.Context, api *client.Client, task rest.Task, dir string) error {
	root, err := openDir(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, artifact := range task.Artifacts {
		name := filepath.FromSlash(artifact.Path)
		err := root.MkdirAll(filepath.Dir(name), 0o777)
		if err == nil {
			err = saveFile(root, name, 0o666, func(w io.Writer) error { return copyArtifact(ctx, api, task.ID, artifact, w) })
		}
		if err != nil {
			return fmt.Errorf("artifact %s: %w", artifact.Path, err)
		}
	}
	return nil
}

func copyArtifact(ctx context.Context, api *client.Client, id string, artifact rest.TaskArtifact, w io.Writer) error {
	content, err := api.TaskArtifact(ctx, id, artifact.Path)
	if err != nil {
		return err
	}
	defer content.Close()
	hash := sha256.New()
	if _, err := io.Copy(w, io.TeeReader(content, hash)); err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", hash.Sum(nil)); got != artifact.Sha256 {
		return fmt.Errorf("its SHA-256 is %s, not %s", got, artifact.Sha256)
	}
	return nil
}
