package sandbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/metrics"
)

const (
	// minWakeLifetime is the least life that a sandbox gets when traffic or a rollback resumes it.
	minWakeLifetime = 5 * time.Minute
	// rebootReadyTimeout is short, since the owner may have broken the template's service and still wants the files.
	rebootReadyTimeout = 30 * time.Second
)

// ConnectRequest asks for a sandbox to be running.
type ConnectRequest struct {
	// Timeout is the least life that it will have left; the default if nil.
	Timeout *time.Duration
	// FilesOnly boots a paused sandbox afresh, with this Cubby binary.
	FilesOnly bool
	// Size overrides a paused sandbox's where it is not zero. That needs a fresh boot.
	Size model.Size
	// AutoPause replaces the setting, if it is not nil.
	AutoPause *bool
	// OnlyPaused refuses a sandbox that already runs.
	OnlyPaused bool
}

func (m *Manager) Connect(
	ctx context.Context, project, id string, request ConnectRequest,
) (connected model.Sandbox, resumed bool, err error) {
	timeout, err := m.lifetime(request.Timeout)
	if err != nil {
		return connected, false, err
	}
	err = m.change(ctx, project, id, func(record model.Sandbox, running *instance) error {
		resumed = record.State == model.Paused
		if !resumed && request.OnlyPaused {
			return apierr.New(apierr.Conflict, "sandbox %s is already running", id)
		}
		size, err := chooseSize(model.MachineSpec{Size: record.Spec.Size}, request.Size)
		if err != nil {
			return err
		}
		reboots := resumed && (request.FilesOnly || !record.Spec.Snapshot.HasMemory())
		if size != record.Spec.Size && !reboots {
			return apierr.New(apierr.Invalid,
				"cpuCount and memoryMB can change only at a fresh boot: pause the sandbox, and resume it with memory: false")
		}
		if request.AutoPause != nil {
			record.Settings.AutoPause = *request.AutoPause
		}
		if resumed {
			connected, err = m.resumePaused(ctx, record, timeout, request.FilesOnly, size)
			return err
		}
		record.EndAt = latest(record.EndAt, m.deadline(record, timeout))
		if running != nil {
			running.activity.request.mark()
		}
		connected = m.usedAt(record, model.Now())
		return m.update(ctx, connected, running)
	})
	return connected, resumed, err
}

// resumePaused starts a new run of a paused sandbox.
func (m *Manager) resumePaused(
	ctx context.Context, record model.Sandbox, timeout time.Duration, filesOnly bool, size model.Size,
) (model.Sandbox, error) {
	if filesOnly {
		err := m.handOver(ctx, record, false)
		if err == nil {
			_, err = m.config.Host.ExtractFiles(ctx, record)
		}
		if err != nil {
			return model.Sandbox{}, m.resumeFailed(record, err)
		}
		record.Spec.Snapshot.Binary = ""
	}
	record.Spec.Size = size
	started, err := m.relaunch(ctx, record, capacity.ForClient)
	if err != nil {
		return model.Sandbox{}, m.resumeFailed(record, err)
	}
	record.RunningSince = model.Now()
	record.EndAt = record.RunningSince.Add(timeout)
	return m.commitResumed(ctx, record, started)
}

// commitResumed records that a saved sandbox runs again, and then deletes its snapshot.
func (m *Manager) commitResumed(ctx context.Context, record model.Sandbox, started *machine.Machine) (model.Sandbox, error) {
	from, message := record.Spec.Snapshot, "Booted afresh with its files"
	if from.HasMemory() {
		message = "Resumed with its memory"
	}
	if record.Asleep {
		message = "Woken by a request"
		metrics.IdleAction("wake")
	}
	record, err := m.commitRunning(ctx, record, started, infoEvent("resumed", message))
	if err == nil {
		m.config.Work.Go(func() { m.removeSnapshot(from.ID) })
	}
	return record, err
}

// relaunch reserves an existing sandbox's quota, and launches a machine from the snapshot in its record.
func (m *Manager) relaunch(ctx context.Context, record model.Sandbox, purpose capacity.Purpose) (*machine.Machine, error) {
	// Its record may outlast its profile's limit until the reconciler's next round.
	if record.Settings.Trust.Over(model.Now()) {
		return nil, apierr.New(apierr.NotFound, "sandbox %s was not found: its longest life is over", record.ID)
	}
	if err := m.handOver(ctx, record, false); err != nil {
		return nil, err
	}
	if err := m.config.DB.ReserveRun(ctx, record); err != nil {
		return nil, err
	}
	crashpoint.Reach("relaunch", "reserved")
	started, err := m.launchSaved(ctx, record, purpose)
	if err != nil {
		m.cancelRun(record)
	}
	if IsHostSpecific(err) {
		err = cmp.Or(m.handOver(ctx, record, true), err)
	}
	return started, err
}

// launchSaved launches a machine with a user's saved state. A service that does not come up is
// only reported, since the owner still wants the files.
func (m *Manager) launchSaved(ctx context.Context, record model.Sandbox, purpose capacity.Purpose) (*machine.Machine, error) {
	if resumed := m.config.Standby.Resume(ctx, record); resumed != nil {
		return resumed, nil
	}
	started, err := m.config.Host.Launch(ctx, record, purpose)
	if err == nil && !record.Spec.Snapshot.HasMemory() {
		if err := started.StartService(ctx, record.Spec, rebootReadyTimeout, nil); err != nil {
			m.report(record, "service_failed", "The template's service is not up: "+err.Error())
		}
	}
	return started, err
}

// cancelRun gives back reserved quota. If that fails, the reconciler does it.
func (m *Manager) cancelRun(record model.Sandbox) { _ = m.config.DB.CancelRun(m.ctx, record.ID) }

// resumeFailed explains an error, and reports it in the sandbox's log unless the resume is simply put off.
func (m *Manager) resumeFailed(record model.Sandbox, err error) error {
	err = apierr.Explain(err, "sandbox %s could not be resumed, and its snapshot is kept", record.ID)
	isPutOff := errors.Is(err, context.Canceled) || apierr.Is(err, apierr.TooMany) || apierr.OwnerOf(err) != ""
	if !isPutOff && !m.staysSuspended(record, err) {
		m.report(record, "resume_failed", err.Error())
	}
	return err
}
