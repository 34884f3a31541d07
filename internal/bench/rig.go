package bench

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/storage/image"
	"cubby/internal/util/ids"
)

// rig is one benchmark's folder and cgroup. All that it starts is gone when it closes.
type rig struct {
	Options
	dir      string
	group    cgroup.Group
	cleanups []func() error
}

func withRig(ctx context.Context, options Options, run func(context.Context, *rig) ([]Row, error)) (rows []Row, err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the benchmark starts servers and runtimes of its own: run it with sudo")
	}
	r := &rig{Options: options}
	defer func() {
		for _, step := range slices.Backward(r.cleanups) {
			err = errors.Join(err, step())
		}
	}()
	name := "bench-" + ids.New()
	if r.dir, err = filepath.Abs(filepath.Join(options.DataDir, name)); err != nil {
		return nil, err
	}
	// The baselines' processes lose their parents, and are then ours to reap.
	if err := errors.Join(unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), os.MkdirAll(r.dir, 0o711)); err != nil {
		return nil, err
	}
	r.onClose(func() error { return os.RemoveAll(r.dir) })
	own, err := cgroup.Own()
	if err == nil {
		r.group, err = own.MakeParent("cubby-" + name)
	}
	if err != nil {
		return nil, err
	}
	r.onClose(r.group.Remove)
	return run(ctx, r)
}

func (r *rig) onClose(step func() error) { r.cleanups = append(r.cleanups, step) }

// scaled shrinks a count for a trial run.
func (r *rig) scaled(count int) int { return int(math.Ceil(float64(count) * r.Scale)) }

// slowRounds is how many times a thing that takes a second or so is timed.
func (r *rig) slowRounds() int { return max(r.Rounds/5, 1) }

// shareImages links the images of the user's data directory into another.
func (r *rig) shareImages(dataDir string) {
	image.Share(filepath.Join(r.DataDir, "images"), filepath.Join(dataDir, "images"))
}
