package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"connectrpc.com/connect"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/proto/controlpb"
	"cubby/internal/storage/image/changes"
	"cubby/internal/storage/snapstore"
	"cubby/internal/storage/volume"
	"cubby/internal/util/apierr"
)

// A machine is shown the volumes of its own sandbox, each under its id, and
// never any other. That holds on the host, whatever its agent does or its
// memory recalls.

// holdVolumes keeps volumes mounted until the machine is released, and says where they are.
func (m *Manager) holdVolumes(ctx context.Context, c *machine, mounts []model.VolumeMount, access volume.Access) (runtime.Shares, error) {
	shares := runtime.Shares{}
	for _, mount := range mounts {
		if shares[mount.VolumeID] != "" {
			continue
		}
		lease, err := m.Volumes.Acquire(ctx, mount.VolumeID, access)
		if err != nil {
			return nil, err
		}
		c.volumes = append(c.volumes, lease)
		shares[mount.VolumeID] = lease.Files().Top()
	}
	return shares, nil
}

// adoptVolumes needs no room on the host: the server that started the machine reserved it.
func (m *Manager) adoptVolumes(c *machine, record model.Sandbox) {
	if _, err := m.holdVolumes(m.ctx, c, record.Settings.Volumes, volume.Read); err != nil {
		slog.Error("cannot find a running sandbox's volume again", "sandbox", record.ID, "error", err)
	}
}

// mountVolumes has the agent put the sandbox's volumes in place, and drop any
// others that came with a snapshot. With neither, it costs nothing.
func (m *Manager) mountVolumes(ctx context.Context, c *machine, record model.Sandbox) error {
	mounts := record.Settings.Volumes
	if len(mounts) == 0 && !record.Spec.Snapshot.Volumes {
		return nil
	}
	if c.volumes == nil { // It comes from a pool.
		shares, err := m.holdVolumes(ctx, c, mounts, volume.Write)
		if err == nil {
			err = c.Share(shares)
		}
		if err != nil {
			return err
		}
	}
	request := &controlpb.MountRequest{Shares: map[string]string{}}
	for _, mount := range mounts {
		request.Shares[mount.Path] = mount.VolumeID
	}
	return c.whileAlive(ctx, agentTimeout, func(ctx context.Context) error {
		_, err := c.agent.Control.Mount(ctx, connect.NewRequest(request))
		if refusal, ok := errors.AsType[*connect.Error](err); ok && refusal.Code() == connect.CodeFailedPrecondition {
			return apierr.New(apierr.Invalid, "%.1500s", refusal.Message())
		}
		if err != nil {
			return err
		}
		return c.Place(request.GetShares())
	})
}

// complete has a machine with volumes save its files beside its memory. They could
// not be taken out later: the restore may fail, or its processes write to a volume.
func (c *machine) complete(form snapstore.Options) snapstore.Options {
	form.FilesToo = len(c.volumes) > 0 && !form.Transient
	return form
}

// syncVolumes puts on the disk what a saved machine believes that it has written.
func (c *machine) syncVolumes() (err error) {
	for _, lease := range c.volumes {
		err = errors.Join(err, lease.Sync())
	}
	return err
}

// explainLostAtRestore says what to do about memory that refers to a file that is gone.
func explainLostAtRestore(err error, mounts []model.VolumeMount) error {
	lost, ok := errors.AsType[*runtime.LostFileError](err)
	if !ok {
		return err
	}
	if i := slices.IndexFunc(mounts, func(mount model.VolumeMount) bool { return mount.VolumeID == lost.Share }); i >= 0 {
		return apierr.New(apierr.Conflict, "the saved processes have %.500q of volume %s open, and it is no longer there. The snapshot is kept: "+
			"put that path back, or resume a paused sandbox with memory: false", lost.Path, mounts[i].Name).WithCode(lostFileCode)
	}
	return apierr.New(apierr.Conflict, "the snapshot's processes have %.500q of volume %s open, and this sandbox does not have that volume: "+
		"mount it too, or take a snapshot with memory: false", lost.Path, lost.Share).WithCode(lostFileCode)
}

// explainLostAtSave does the same for memory that cannot be saved.
func explainLostAtSave(err error) error {
	if lost, ok := errors.AsType[*runtime.LostFileError](err); ok {
		return apierr.New(apierr.Conflict, "the sandbox's memory cannot be saved, and it keeps running: a process has %.500q of volume %s open, which was "+
			"removed or replaced from outside. End that process, or save with memory: false", lost.Path, lost.Share).WithCode(lostFileCode)
	}
	return err
}

const lostFileCode = "volume_file_lost"

// withoutMountPoints leaves out the folders that were made only to hold volumes.
func withoutMountPoints(found []changes.Change, mounts []model.VolumeMount) []changes.Change {
	return slices.DeleteFunc(found, func(change changes.Change) bool {
		return slices.ContainsFunc(mounts, func(mount model.VolumeMount) bool { return mount.Path == change.Path })
	})
}
