package sandbox

import (
	"context"
	"fmt"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/metrics"
)

// A sandbox with an idle timeout is paused once it has not been used for that long, and each use moves its deadline.
// Requests only mark the instance's activity. That is written to the record now and then, and whenever the record's
// due time comes, so that the decision between a pause and a kill rests on the record alone.

const minIdleTimeout = time.Second

// checkIdleTimeout completes the settings of a new sandbox, or refuses them.
func (m *Manager) checkIdleTimeout(record *model.Sandbox, byProfile bool) error {
	settings, whyNoMemory := &record.Settings, m.config.Runtimes.WhyNoMemory(*record)
	switch timeout := settings.IdleTimeout; {
	case timeout == 0:
	case byProfile && (whyNoMemory != "" || settings.AutoPauseFilesOnly):
		settings.IdleTimeout = 0
	case !byProfile && (timeout < minIdleTimeout || timeout >= m.config.MaxLifetime):
		return apierr.New(apierr.Invalid,
			"idleTimeoutMs must be at least %d and below %d, which is --max-lifetime, or 0 for none",
			minIdleTimeout.Milliseconds(), m.config.MaxLifetime.Milliseconds())
	case whyNoMemory != "":
		return refuseMemory("idleTimeoutMs needs saved memory, and %s; leave it out", whyNoMemory)
	case settings.AutoPauseFilesOnly:
		return apierr.New(apierr.Invalid, "idleTimeoutMs needs the memory that autoPauseMemory: false drops; choose one")
	default:
		settings.AutoResume = true
	}
	return nil
}

// lifeAfterUse is never shorter than the idle timeout, so that a sandbox which is left alone is paused and not killed.
func lifeAfterUse(settings model.Settings) time.Duration {
	return max(settings.Lifetime, settings.IdleTimeout)
}

// usedAt returns a record that accounts for a use at that time, if it has an idle timeout.
func (m *Manager) usedAt(record model.Sandbox, at time.Time) model.Sandbox {
	if record.Settings.IdleTimeout > 0 && at.After(record.LastUsed) {
		record.LastUsed = at
		record.EndAt = latest(record.EndAt, m.bound(record, at.Add(lifeAfterUse(record.Settings))))
	}
	return record
}

// withUse returns a running sandbox's record, brought up to date with its requests, its traffic and its work.
func (m *Manager) withUse(running *instance) model.Sandbox {
	traffic := running.machine.LastTraffic().UTC().Truncate(time.Microsecond)
	return m.usedAt(running.record(), latest(running.activity.lastRequest(), running.activity.worked.get(), traffic))
}

// recordUse follows each periodic sample, and keeps the deadline that clients see within a tenth of the true one.
func (m *Manager) recordUse(running *instance) {
	if record := running.record(); m.withUse(running).LastUsed.Sub(record.LastUsed) <= lifeAfterUse(record.Settings)/10 {
		return
	}
	// After a failure, the next sample or the deadline tries again.
	_ = m.config.Work.Do(m.ctx, func(ctx context.Context) error {
		unlock, ok := running.tryLock()
		if !ok {
			return nil
		}
		defer unlock()
		return m.update(ctx, m.withUse(running), running)
	})
}

// pauseIdle never falls back to the files, since the next request must find the processes.
func (m *Manager) pauseIdle(running *instance, record model.Sandbox) error {
	paused := false
	err := m.config.Host.SaveWithRoom(m.ctx, func() (err error) {
		paused, err = m.pauseUnlessRequested(running, record.LastUsed, model.Paused, idlePauseEvent(record))
		return err
	})
	if paused {
		metrics.IdleAction("pause")
		return nil
	}
	if err != nil {
		m.report(record, "pause_failed", err.Error())
		// It runs on, which loses nothing, and is tried again after another idle timeout.
		running.activity.worked.mark()
		return err
	}
	return m.update(m.ctx, m.withUse(running), running)
}

func idlePauseEvent(record model.Sandbox) model.Event {
	return infoEvent("paused", fmt.Sprintf("Paused, since it was not used for %s", record.Settings.IdleTimeout))
}
