package build

import (
	"cmp"
	"context"
	"io"
	"strings"
	"sync"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/wait"
)

func (b *builder) run(ctx context.Context, step Step) error {
	key := "layer " + b.key
	layer, cached := b.Images.LookupArchive(b.Project, key)
	if cached && !b.Force {
		b.Log.Info(b.stage, b.headline+" (cached)")
	} else {
		b.Log.Info(b.stage, b.headline)
		root, err := b.files.mountable(ctx)
		if err != nil {
			return err
		}
		err = b.Log.Capture(b.stage, b.what, func(output io.Writer) (err error) {
			layer, err = b.Images.KeepArchive(b.Project, key, func(changes io.Writer) error {
				return b.Log.RetryWhileFull(ctx, b.stage, func() error {
					return b.Host.RunBuildStep(ctx, b.machineStep(root, step, output), changes)
				})
			})
			return err
		})
		if err != nil {
			return err
		}
	}
	// A command may have another result each time, so later steps depend on this result.
	b.key = chain(b.key, layer.Digest)
	b.files.addLayer(layer.Path)
	return nil
}

func (b *builder) machineStep(root string, step Step, output io.Writer) machine.BuildStep {
	user, _, _ := strings.Cut(cmp.Or(step.arg(1), b.user), ":")
	return machine.BuildStep{
		Project:    b.Project,
		Spec:       model.MachineSpec{Runtime: b.Runtime, Image: root, Size: b.Size, Workdir: b.workdir},
		Settings:   b.Settings,
		Command:    agentclient.Command{Text: step.arg(0), User: user, Env: b.env, Output: output},
		Background: b.Background != nil && b.Background(),
	}
}

// RetryWhileFull retries work that needs a machine for as long as the host has no capacity, and logs the first wait.
func (l Log) RetryWhileFull(ctx context.Context, stage string, work func() error) error {
	var first sync.Once
	return wait.Retry(ctx, wait.Backoff{Min: 2 * time.Second}, func(err error) bool {
		full := apierr.Is(err, apierr.Unavailable)
		if full {
			first.Do(func() { l.Info(stage, "Waiting for room: "+err.Error()) })
		}
		return full
	}, work)
}
