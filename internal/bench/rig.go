package bench

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/storage/image"
	"cubby/internal/util/ids"
	"cubby/internal/util/wait"
)

// rig is one benchmark's folder, cgroup and results. All that it starts is gone when it closes.
type rig struct {
	Options
	ctx      context.Context
	dir      string
	group    cgroup.Group
	rows     []Row
	cleanups []func() error
	// endTurn lets the other build run, if two are compared, and returns at this build's next turn.
	endTurn func()
}

func withRig(ctx context.Context, options Options, run func(*rig)) (rows []Row, err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the benchmark starts servers and runtimes of its own: run it with sudo")
	}
	r := &rig{Options: options, ctx: ctx, endTurn: func() {}}
	defer func() {
		for _, step := range slices.Backward(r.cleanups) {
			err = errors.Join(err, step())
		}
	}()
	err = catch(func() {
		name := "bench-" + ids.New()
		r.dir = must(filepath.Abs(filepath.Join(options.DataDir, name)))
		// The baselines' processes lose their parents, and are then ours to reap.
		check(unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), os.MkdirAll(r.dir, 0o711))
		r.onClose(func() error { return os.RemoveAll(r.dir) })
		r.group = must(must(cgroup.Own()).MakeParent("cubby-" + name))
		r.onClose(r.group.Remove)
		run(r)
	})
	return r.rows, err
}

func (r *rig) onClose(step func() error) { r.cleanups = append(r.cleanups, step) }

func (r *rig) report(rows ...Row) { r.rows = append(r.rows, rows...) }

func (r *rig) sleep(length time.Duration) { check(wait.For(r.ctx, length)) }

// scaled shrinks a count for a trial run.
func (r *rig) scaled(count int) int { return int(math.Ceil(float64(count) * r.Scale)) }

// scaledTime shrinks a wait for a trial run.
func (r *rig) scaledTime(length time.Duration) time.Duration {
	return time.Duration(r.Scale * float64(length))
}

// slowRounds is how many times a thing that takes a second or so is timed.
func (r *rig) slowRounds() int { return max(r.Rounds/5, 1) }

// longRounds is how many times a thing that takes several seconds is timed.
func (r *rig) longRounds() int { return max(r.Rounds/10, 1) }

// heavyRounds is how many times a run of a hundred sandboxes is timed.
func (r *rig) heavyRounds() int { return max(r.Rounds/25, 1) }

// shareImages links the images of one data directory into another.
func shareImages(from, to string) {
	image.Share(filepath.Join(from, "images"), filepath.Join(to, "images"))
}
