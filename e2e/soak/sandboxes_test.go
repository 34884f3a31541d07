//go:build soak

package soak

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

// modelSandbox is a sandbox as its client knows it. It keeps its first token throughout.
type modelSandbox struct {
	*client.Sandbox
	possibleStates                   possibleStates
	cleanStop, shortMemory, fullDisk func() bool
}

// mayBeLeftPaused reports whether the server may have saved the sandbox by itself while the disk was full.
func (b *modelSandbox) mayBeLeftPaused() bool {
	return (b.cleanStop() || b.shortMemory()) && b.fullDisk()
}

// status is certain between calls, since reconcile follows each call that fails.
func (b *modelSandbox) status() status { return b.possibleStates[0].status }

type snapshot struct {
	name           string
	possibleStates possibleStates
}

// lifetime, in seconds, outlasts any soak.
var lifetime = new(24 * 60 * 60)

func (a *actor) choicesFor(b *modelSandbox) iter.Seq2[int, func(*modelSandbox)] {
	return func(offer func(int, func(*modelSandbox)) bool) {
		_ = offer(40, a.kill) && offer(20, a.rollBack)
		if b.status() == paused {
			_ = offer(300, a.resume) && offer(10, a.damageSnapshot)
			return
		}
		if a.sharesMemory && (!offer(300, a.startLargeProcess) || !offer(100, a.fork)) {
			return
		}
		_ = offer(150, a.command) && offer(100, a.upload) && offer(60, a.download) &&
			offer(100, func(b *modelSandbox) { a.inspect(b) }) &&
			offer(40, a.letSleep) && offer(70, a.pause) &&
			offer(20, a.takeSnapshot) && offer(30, a.fork) && a.makesTrees && offer(150, a.makeTree)
	}
}

func (a *actor) create() {
	// The pools of other runtimes and templates follow demand, and so would not return to where they began.
	a.createFrom("create", rest.NewSandbox{TemplateID: "base", Fresh: a.runtime != "gvisor"},
		possibleStates{{running, contents{}}})
}

func (a *actor) createFromSnapshot() {
	if a.snapshot != nil {
		a.createFrom("create from a snapshot", rest.NewSandbox{TemplateID: a.snapshot.name}, a.snapshot.possibleStates)
	}
}

func (a *actor) createFrom(what string, request rest.NewSandbox, items possibleStates) {
	request.Runtime, request.Timeout, request.Metadata = a.runtime, lifetime, map[string]string{"client": a.name}
	if a.usesVolume {
		request.VolumeMounts = []rest.VolumeMount{{Name: a.name, Path: volumeMount}}
	}
	result := a.try(what, "", func(ctx context.Context) error {
		made, err := a.api.Create(ctx, request)
		if err == nil {
			a.add(made, items)
		}
		return err
	})
	a.reconcile(result, items)
}

func (a *actor) fork(b *modelSandbox) {
	if !a.savesMemory() || len(a.sandboxes) >= maxSandboxes {
		return
	}
	result := a.try("fork", b.ID, func(ctx context.Context) error {
		forks, err := a.api.Fork(ctx, b.ID, rest.ForkRequest{Count: new(a.forksAtOnce()), Timeout: lifetime})
		for _, each := range forks {
			if each.Error != nil {
				err = &client.Error{Status: each.Error.Code, Message: each.Error.Message}
			} else {
				a.add(a.api.Sandbox(each.Sandbox.SandboxID, each.Sandbox.EnvdAccessToken), b.possibleStates)
			}
		}
		return err
	})
	if result == acknowledged && a.sharesMemory && b.holds(largeProcess) {
		a.count("fork that shares memory")
	}
	a.reconcile(result, b.possibleStates)
}

func (a *actor) forksAtOnce() int {
	if a.sharesMemory {
		return 2
	}
	return 1
}

func (a *actor) add(handle *client.Sandbox, items possibleStates) {
	a.note("has %s", handle.ID)
	a.sandboxes = append(a.sandboxes, &modelSandbox{
		handle, items, a.cleanStop.watch(), a.shortMemory.watch(), a.fullDisk.watch(),
	})
}

// reconcile compares the server's list with the client's. Only a call that got no response may have added a sandbox.
func (a *actor) reconcile(last outcome, pendingCreate possibleStates) {
	var listed []rest.SandboxDetail
	a.retry("list", func(ctx context.Context) (err error) {
		listed, err = a.api.List(ctx, client.Filter{Metadata: map[string]string{"client": a.name}})
		return err
	})
	statuses, unknown := map[string]status{}, 0
	for _, each := range listed {
		statuses[each.SandboxID] = status(each.State)
		if slices.ContainsFunc(a.sandboxes, func(b *modelSandbox) bool { return b.ID == each.SandboxID }) {
			continue
		}
		if unknown++; last != unanswered || pendingCreate == nil || unknown > a.forksAtOnce() {
			a.fail("nobody asked for the sandbox %s", each.SandboxID)
		}
		var handle *client.Sandbox
		a.retry("connect", func(ctx context.Context) (err error) {
			handle, err = a.api.Connect(ctx, each.SandboxID, rest.ConnectRequest{Timeout: lifetime})
			if client.IsNotFound(err) && a.wasKilled(each.SandboxID) {
				return nil
			}
			return err
		})
		if handle != nil {
			a.add(handle, pendingCreate)
		}
	}
	for _, b := range slices.Clone(a.sandboxes) {
		if shown, found := statuses[b.ID]; found {
			a.narrowStates(b, shown)
		} else {
			a.narrowStates(b, gone)
		}
	}
}

// narrowStates keeps the states that agree with the status that a sandbox shows.
func (a *actor) narrowStates(b *modelSandbox, shown status) {
	fitting := b.possibleStates.where(func(each state) bool { return each.status == shown })
	switch {
	case len(fitting) > 0:
		b.possibleStates = fitting
	case shown == gone && a.wasKilled(b.ID):
		a.requireReport(b.ID, "The sandbox stopped")
		a.count("sandboxes lost to a killed process, and reported")
	case shown == paused && (b.mayBeLeftPaused() || b.fullDisk() && strings.Contains(a.logOf(b.ID), fellAsleep)):
		a.requireReport(b.ID, "could not be brought back")
		b.possibleStates = b.possibleStates.after(acknowledged, becomes(paused, true))
	default:
		a.fail("sandbox %s is %s, and should be %s; its log:\n%s", b.ID, shown, b.status(), a.logOf(b.ID))
	}
	if shown == gone {
		a.sandboxes = slices.DeleteFunc(a.sandboxes, func(each *modelSandbox) bool { return each == b })
	}
}

func (a *actor) requireReport(id, words string) {
	if log := a.logOf(id); !strings.Contains(log, words) {
		a.fail("the log of sandbox %s lacks %q:\n%s", id, words, log)
	}
}

func (a *actor) logOf(id string) string { return a.logSince(id, time.Time{}) }

func (a *actor) logSince(id string, from time.Time) (log string) {
	a.retry("logs", func(ctx context.Context) error {
		entries, err := a.api.Logs(ctx, id, from)
		for _, entry := range entries {
			log += entry.Timestamp.Format("15:04:05.000 ") + entry.Message + "\n"
		}
		return err
	})
	return log
}

// change makes a call that moves a sandbox from one state to another.
func (a *actor) change(what string, b *modelSandbox, change func(state) possibleStates, call func(context.Context) error) {
	result := a.try(what, b.ID, call)
	b.possibleStates = b.possibleStates.after(result, change)
	a.reconcile(result, nil)
}

func (a *actor) keepsMemory() bool { return a.random.IntN(4) > 0 && a.savesMemory() }

func (a *actor) pause(b *modelSandbox) {
	memory := a.keepsMemory()
	a.change("pause", b, becomes(paused, memory), func(ctx context.Context) error {
		return a.api.Pause(ctx, b.ID, rest.PauseRequest{Memory: &memory})
	})
}

func (a *actor) resume(b *modelSandbox) {
	memory := a.keepsMemory()
	a.change("resume", b, becomes(running, memory), func(ctx context.Context) error {
		_, err := a.api.Connect(ctx, b.ID, rest.ConnectRequest{Memory: &memory, Timeout: lifetime})
		return err
	})
	if slices.Contains(a.sandboxes, b) && b.status() == running {
		a.inspect(b)
	}
}

// fellAsleep begins a line of a sandbox's log.
const fellAsleep = "Asleep until its next request"

// letSleep leaves a sandbox alone for long enough to sleep, and then checks all that it holds.
func (a *actor) letSleep(b *modelSandbox) {
	began := time.Now()
	time.Sleep(sleepAfter + 7*time.Second)
	slept := strings.Contains(a.logSince(b.ID, began), fellAsleep)
	a.reconcile(acknowledged, nil)
	if !slices.Contains(a.sandboxes, b) || b.status() != running || !a.inspect(b) || !slept {
		return
	}
	a.count("sandboxes that slept, and were checked on waking")
	for path, each := range b.possibleStates[0].items {
		if strings.HasPrefix(path, asProcess) && each.acknowledged && len(b.possibleStates) == 1 {
			a.fail("sandbox %s slept, though it has %s; its log:\n%s", b.ID, path, a.logOf(b.ID))
		}
	}
}

func (a *actor) kill(b *modelSandbox) {
	a.remove("kill", b.ID, func(ctx context.Context) error { return a.api.Kill(ctx, b.ID) })
	b.possibleStates = possibleStates{{status: gone}}
	a.reconcile(acknowledged, nil)
}

func (a *actor) rollBack(b *modelSandbox) {
	if to := a.snapshot; to != nil {
		a.change("rollback", b, func(state) possibleStates { return to.possibleStates }, func(ctx context.Context) error {
			_, err := a.api.Rollback(ctx, b.ID, to.name)
			return err
		})
	}
}

func (a *actor) takeSnapshot(b *modelSandbox) {
	a.deleteSnapshot()
	name, memory := a.nextName(), a.keepsMemory()
	result := a.try("snapshot", b.ID, func(ctx context.Context) error {
		_, err := a.api.CreateSnapshot(ctx, b.ID, rest.SnapshotRequest{Name: name, Memory: &memory})
		return err
	})
	var listed []rest.Snapshot
	a.retry("list snapshots", func(ctx context.Context) (err error) {
		listed, err = a.api.Snapshots(ctx, "", name)
		return err
	})
	if result != unanswered && (result == acknowledged) != (len(listed) == 1) {
		a.fail("the snapshot %s was %s, and the list has %+v", name, result, listed)
	}
	if len(listed) == 1 {
		a.snapshot = &snapshot{name, b.possibleStates.after(acknowledged, becomes(running, memory))}
	}
	a.reconcile(result, nil)
}

func (a *actor) deleteSnapshot() {
	if a.snapshot != nil {
		a.remove("delete a snapshot", "", func(ctx context.Context) error { return a.api.DeleteTemplate(ctx, a.snapshot.name) })
		a.snapshot = nil
	}
}
