package machine

import (
	"context"
	"errors"

	"connectrpc.com/connect"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/proto/controlpb"
	"cubby/internal/storage/volume"
	"cubby/internal/util/apierr"
)

// A machine is shown the volumes of its own sandbox, each under its id, and never any other.
// The host enforces that, whatever the agent does or the restored memory had mounted.

const lostFileCode = "volume_file_lost"

// leaseVolumes keeps volumes mounted on the host until the machine is removed, and says where they are.
func (m *Machine) leaseVolumes(ctx context.Context, mounts []model.VolumeMount, access volume.Access) (runtime.Shares, error) {
	shares := runtime.Shares{}
	for _, mount := range mounts {
		if shares[mount.VolumeID] != "" {
			continue
		}
		lease, err := m.host.config.Volumes.Acquire(ctx, mount.VolumeID, access)
		if err != nil {
			return nil, err
		}
		m.volumes = append(m.volumes, lease)
		shares[mount.VolumeID] = lease.Files().Top()
	}
	return shares, nil
}

// mountVolumes has the agent mount the sandbox's volumes, and unmount any others that came with a snapshot.
func (m *Machine) mountVolumes(ctx context.Context, record model.Sandbox) error {
	mounts := record.Settings.Volumes
	if len(mounts) == 0 && !record.Spec.Snapshot.Volumes {
		return nil
	}
	if m.volumes == nil { // The machine comes from a pool.
		shares, err := m.leaseVolumes(ctx, mounts, volume.Write)
		if err != nil {
			return err
		}
		if err := m.Share(shares); err != nil {
			return err
		}
	}
	request := &controlpb.MountRequest{Shares: map[string]string{}}
	for _, mount := range mounts {
		request.Shares[mount.Path] = mount.VolumeID
	}
	return m.call(ctx, agentTimeout, func(ctx context.Context) error {
		_, err := m.Agent.Control.Mount(ctx, request)
		if refused, ok := errors.AsType[*connect.Error](err); ok && refused.Code() == connect.CodeFailedPrecondition {
			return apierr.New(apierr.Invalid, "%.1500s", refused.Message())
		}
		if err != nil {
			return err
		}
		return m.Place(request.GetShares())
	})
}

// SyncVolumes makes durable what a saved machine believes that it has written.
func (m *Machine) SyncVolumes() (err error) {
	for _, lease := range m.volumes {
		err = errors.Join(err, lease.Sync())
	}
	return err
}

// explainLostAtRestore says what to do about saved memory that has a file open which is gone.
func explainLostAtRestore(err error, mounts []model.VolumeMount) error {
	lost, ok := errors.AsType[*runtime.LostFileError](err)
	if !ok {
		return err
	}
	for _, mount := range mounts {
		if mount.VolumeID == lost.Share {
			return lostFile("the saved processes have %.500q of volume %s open, and it is no longer there. "+
				"The snapshot is kept: put that path back, or resume a paused sandbox with memory: false", lost.Path, mount.Name)
		}
	}
	return lostFile("the snapshot's processes have %.500q of volume %s open, and this sandbox does not have that volume: "+
		"mount it too, or take a snapshot with memory: false", lost.Path, lost.Share)
}

// explainLostAtSave does the same for memory that cannot be saved.
func explainLostAtSave(err error) error {
	if lost, ok := errors.AsType[*runtime.LostFileError](err); ok {
		return lostFile("the sandbox's memory cannot be saved, and it keeps running: a process has %.500q of volume %s open, "+
			"which was removed or replaced from outside. End that process, or save with memory: false", lost.Path, lost.Share)
	}
	return err
}

func lostFile(format string, args ...any) error {
	return apierr.New(apierr.Conflict, format, args...).WithCode(lostFileCode)
}
