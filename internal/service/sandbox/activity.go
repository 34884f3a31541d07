package sandbox

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"cubby/internal/model"
)

// instant is a time that any goroutine may read or set.
type instant struct{ micros atomic.Int64 }

func (i *instant) mark()          { i.micros.Store(model.Now().UnixMicro()) }
func (i *instant) get() time.Time { return time.UnixMicro(i.micros.Load()).UTC() }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// activity says when a sandbox last did what, on its present machine.
type activity struct {
	// since is when it got the machine.
	since time.Time
	// request is when a request last began or ended.
	request      instant
	openRequests atomic.Int32
	// ran is when it last used more CPU than an idle machine does, and worked is when it last used a good deal more.
	ran, worked instant
}

// track counts a request until its context ends.
func (a *activity) track(request context.Context) {
	a.request.mark()
	a.openRequests.Add(1)
	context.AfterFunc(request, func() {
		a.request.mark()
		a.openRequests.Add(-1)
	})
}

func (a *activity) lastRequest() time.Time {
	if a.openRequests.Load() > 0 {
		return model.Now()
	}
	return a.request.get()
}

// pauseUnlessRequested saves a sandbox with its memory, unless it has had a request since that time. It needs the
// sandbox's lock. No request is cut: Enter tracks one before it reads leaving, so one of the two sees the other.
func (m *Manager) pauseUnlessRequested(
	running *instance, since time.Time, to model.State, event model.Event,
) (paused bool, err error) {
	running.leaving.Store(true)
	defer running.leaving.Store(false)
	if running.activity.openRequests.Load() > 0 || running.activity.request.get().After(since) {
		return false, nil
	}
	err = m.pause(m.ctx, running, to, true, event)
	return err == nil, err
}
