package router

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"cubby/internal/model"
	"cubby/internal/util/wait"
)

const (
	// concurrentMoves keeps each sandbox's halt short: the others keep running while they wait.
	concurrentMoves   = 4
	concurrentResumes = 32
)

// Drain moves the running sandboxes and the volumes of a draining node to the bucket,
// and has other nodes resume the sandboxes. After an error it can be called again.
func (r *Router) Drain(ctx context.Context) error {
	if err := r.node.CheckLease(); err != nil {
		return err
	}
	r.stack.Host.EvictIdle()
	var moves errgroup.Group
	moves.SetLimit(concurrentMoves)
	// A volume can move only once all of its sandboxes are saved.
	var withVolumes []model.Sandbox
	running := r.stack.Manager.Running()
	slog.Info("moving sandboxes and volumes off this node", "sandboxes", len(running))
	for _, record := range running {
		hasVolumes := len(record.Settings.Volumes) > 0
		if hasVolumes {
			withVolumes = append(withVolumes, record)
		}
		moves.Go(func() error {
			err := r.stack.Manager.SuspendToMove(ctx, record.ID)
			if err == nil && !hasVolumes {
				r.resumeSuspended(ctx, record)
			}
			return err
		})
	}
	err := moves.Wait()
	r.resumeAll(ctx, withVolumes)
	if err = errors.Join(err, r.stack.Volumes.OffloadAll(ctx)); err != nil {
		return err
	}
	if !r.stack.Host.IsEmpty() {
		return errors.New("a start that began before the drain is still under way")
	}
	slog.Info("this node is drained")
	return nil
}

// ResumeLater implements sandbox.Node. The cluster's leader resumes whatever this leaves suspended.
func (r *Router) ResumeLater(record model.Sandbox, swappedOut bool) {
	if !swappedOut {
		r.resumeSuspended(r.stack.Work.Context(), record)
	}
}

func (r *Router) resumeSuspended(ctx context.Context, record model.Sandbox) {
	if err := send(ctx, r, rpc.ResumeSuspended, ref(record.Project, record.ID)); err != nil {
		slog.Debug("a saved sandbox does not run yet", "sandbox", record.ID, "error", err)
	}
}

// resumeSuspendedLoop keeps trying the cluster's suspended sandboxes while this node is the leader.
func (r *Router) resumeSuspendedLoop() {
	ctx := r.stack.Work.Context()
	wait.Every(ctx, r.node.Interval(), func() {
		if !r.node.IsLeader() || r.node.Draining() {
			return
		}
		suspended, _ := r.node.Store.SuspendedSandboxes(ctx) // The database's failures are logged there.
		// A draining node sees to its own.
		r.resumeAll(ctx, slices.DeleteFunc(suspended, func(record model.Sandbox) bool {
			return r.node.StateOf(record.Node) == model.NodeDraining
		}))
	})
}

func (r *Router) resumeAll(ctx context.Context, records []model.Sandbox) {
	var resumes errgroup.Group
	resumes.SetLimit(concurrentResumes)
	for _, group := range tiedByVolumes(records) {
		resumes.Go(func() error {
			for _, record := range group {
				r.resumeSuspended(ctx, record)
			}
			return nil
		})
	}
	_ = resumes.Wait()
}

// tiedByVolumes groups the sandboxes that must go to one node. Each but the first of
// a group shares a volume with an earlier one, and so follows it there.
func tiedByVolumes(records []model.Sandbox) (groups [][]model.Sandbox) {
	users, placed := map[string][]model.Sandbox{}, map[string]bool{}
	for _, record := range records {
		for _, mount := range record.Settings.Volumes {
			users[mount.VolumeID] = append(users[mount.VolumeID], record)
		}
	}
	for _, first := range records {
		var group []model.Sandbox
		for next := []model.Sandbox{first}; len(next) > 0; next = next[1:] {
			if record := next[0]; !placed[record.ID] {
				placed[record.ID], group = true, append(group, record)
				for _, mount := range record.Settings.Volumes {
					next = append(next, users[mount.VolumeID]...)
					delete(users, mount.VolumeID)
				}
			}
		}
		if group != nil {
			groups = append(groups, group)
		}
	}
	return groups
}
