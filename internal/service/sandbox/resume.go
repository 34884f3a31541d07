package sandbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
)

// shortestWake is the least life that traffic gives the sandbox that it resumes.
const shortestWake = 5 * time.Minute

// ConnectRequest asks for a sandbox to be running.
type ConnectRequest struct {
	// Timeout is the least life that it will have left; the default if nil.
	Timeout *time.Duration
	// FilesOnly boots a paused sandbox afresh, on this build of Cubby.
	FilesOnly bool
	// Size overrides a paused sandbox's where it is not zero. That needs a fresh boot.
	Size model.Size
	// AutoPause replaces the setting, if it is not nil.
	AutoPause *bool
	// OnlyPaused refuses a sandbox that already runs.
	OnlyPaused bool
}

// Connect resumes a sandbox if it is paused, and says whether it was.
func (m *Manager) Connect(ctx context.Context, project, id string, request ConnectRequest) (connected model.Sandbox, resumed bool, err error) {
	timeout, err := m.lifetime(request.Timeout)
	if err != nil {
		return connected, false, err
	}
	out, err := m.ask(ctx, order{Verb: toConnect, Project: project, ID: id, Timeout: timeout, Connect: request})
	return out.Sandbox, out.Resumed, err
}

func (m *Manager) connectTo(ctx context.Context, record model.Sandbox, running *live, timeout time.Duration, request ConnectRequest) (model.Sandbox, error) {
	paused := record.State == model.Paused
	if !paused && request.OnlyPaused {
		return record, apierr.New(apierr.Conflict, "sandbox %s is already running", record.ID)
	}
	reboots := paused && (request.FilesOnly || !record.Spec.Snapshot.HasMemory())
	size, err := chooseSize(model.MachineSpec{Size: record.Spec.Size}, request.Size)
	if err != nil {
		return record, err
	}
	if size != record.Spec.Size && !reboots {
		return record, apierr.New(apierr.Invalid, "cpuCount and memoryMB can change only at a fresh boot: pause the sandbox, and resume it with memory: false")
	}
	if request.AutoPause != nil {
		record.Settings.AutoPause = *request.AutoPause
	}
	if paused {
		return m.resumeFor(ctx, record, timeout, request.FilesOnly, size)
	}
	if end := m.deadline(record, timeout); end.After(record.EndAt) {
		record.EndAt = end
	}
	return record, m.update(ctx, record, running)
}

// resumeFor starts a new run of a paused sandbox.
func (m *Manager) resumeFor(ctx context.Context, record model.Sandbox, timeout time.Duration, filesOnly bool, size model.Size) (model.Sandbox, error) {
	if filesOnly {
		err := m.handOver(ctx, record, false)
		if err == nil {
			err = m.extractFiles(ctx, record)
		}
		if err != nil {
			return model.Sandbox{}, m.resumeFailed(record, err)
		}
		record.Spec.Snapshot.Binary = ""
	}
	record.Spec.Size = size
	return m.resume(ctx, record, forClient, func(record *model.Sandbox) {
		record.RunningSince = now()
		record.EndAt = record.RunningSince.Add(timeout)
	})
}

// resume gives a sandbox a machine from its own snapshot, and drops the snapshot.
// Once the machine is up, schedule may change the record's times.
func (m *Manager) resume(ctx context.Context, record model.Sandbox, urgency urgency, schedule func(*model.Sandbox)) (model.Sandbox, error) {
	from := record.Spec.Snapshot
	c, err := m.revive(ctx, record, urgency)
	if err != nil {
		return model.Sandbox{}, m.resumeFailed(record, err)
	}
	schedule(&record)
	story := map[bool]string{true: "Resumed with its memory", false: "Booted afresh with its files"}[from.HasMemory()]
	if record, err = m.commitRunning(ctx, record, c, info("resumed", story)); err == nil {
		m.background(func() { m.dropSnapshot(from.ID) })
	}
	return record, err
}

// revive launches a machine from a snapshot of a used sandbox.
func (m *Manager) revive(ctx context.Context, record model.Sandbox, urgency urgency) (*machine, error) {
	if err := checkNotOver(record); err != nil {
		return nil, err
	}
	if err := m.handOver(ctx, record, false); err != nil {
		return nil, err
	}
	if err := m.Store.ReserveRun(ctx, record); err != nil {
		return nil, err
	}
	crashpoint.Reach("revive", "reserved")
	c, err := m.launchUsed(ctx, record, urgency)
	if err != nil {
		m.cancelRun(record)
	}
	if anotherMayDo(err) {
		err = cmp.Or(m.handOver(ctx, record, true), err)
	}
	return c, err
}

// launchUsed does without a service that will not come up, since the owner still wants the files.
func (m *Manager) launchUsed(ctx context.Context, record model.Sandbox, urgency urgency) (*machine, error) {
	if c := m.recall(ctx, record); c != nil {
		return c, nil
	}
	c, err := m.launch(ctx, record, urgency)
	if err == nil && !record.Spec.Snapshot.HasMemory() {
		if err := c.startService(ctx, record.Spec, rebootReadyTimeout, nil); err != nil {
			m.report(record, "service_failed", "The template's service is not up: "+err.Error())
		}
	}
	return c, err
}

// cancelRun may fail: the janitor then gives the quota back.
func (m *Manager) cancelRun(record model.Sandbox) { _ = m.Store.CancelRun(m.ctx, record.ID) }

func (m *Manager) resumeFailed(record model.Sandbox, err error) error {
	err = explain(err, "sandbox %s could not be resumed, and its snapshot is kept", record.ID)
	if !errors.Is(err, context.Canceled) && !apierr.Is(err, apierr.TooMany) && apierr.OwnerOf(err) == "" && !m.willRetry(record, err) {
		m.report(record, "resume_failed", err.Error())
	}
	return err
}

// willRetry reports whether a sandbox that did not come back stays suspended, for this node or another to try again.
func (m *Manager) willRetry(record model.Sandbox, err error) bool {
	return record.State == model.Suspended && (isPassing(err) || m.Cluster != nil && anotherMayDo(err))
}

// EventStranded is the kind of event that tells of a pause that nobody asked for.
const EventStranded = "stranded"

// unsuspend carries on with a sandbox that the server saved. Its deadline
// has not moved. One that lacks more than room becomes an ordinary paused one.
func (m *Manager) unsuspend(ctx context.Context, record model.Sandbox, urgency urgency) (err error) {
	why := info("paused", "Paused, since its deadline passed before it could carry on")
	switch {
	case now().Before(record.EndAt):
		if _, err = m.resume(ctx, record, urgency, func(*model.Sandbox) {}); err == nil || ctx.Err() != nil || m.willRetry(record, err) {
			return err
		}
		why = failure(EventStranded, "Paused, since it could not be brought back")
	case !record.Settings.AutoPause || record.Settings.Trust.Over(now()):
		if err := m.end(ctx, record, info("expired", "Killed, since its deadline passed before it could carry on")); err != nil {
			return err
		}
		return NotFound(record.ID)
	}
	record.State, record.EndAt = model.Paused, now()
	return errors.Join(err, m.update(ctx, record, nil, why))
}
