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

// box is a sandbox as its client knows it. It keeps its first token throughout.
type box struct {
	*client.Sandbox
	belief                           belief
	cleanStop, shortMemory, fullDisk func() bool
}

// mayBeLeftPaused holds of one that the server has saved by itself, if the disk was then full.
func (b *box) mayBeLeftPaused() bool { return (b.cleanStop() || b.shortMemory()) && b.fullDisk() }

// life is certain between calls, since each that fails is followed by a look.
func (b *box) life() life { return b.belief[0].life }

type snapshot struct {
	name   string
	belief belief
}

// lifetime, in seconds, outlasts any soak.
var lifetime = new(24 * 60 * 60)

func (a *actor) choicesFor(b *box) iter.Seq2[int, func(*box)] {
	return func(offer func(int, func(*box)) bool) {
		_ = offer(40, a.kill) && offer(20, a.rollBack)
		if b.life() == paused {
			_ = offer(300, a.resume) && offer(10, a.damageSnapshot)
			return
		}
		_ = offer(150, a.command) && offer(100, a.upload) && offer(60, a.download) && offer(100, func(b *box) { a.inspect(b) }) &&
			offer(70, a.pause) && offer(20, a.takeSnapshot) && offer(30, a.fork) && a.makesTrees && offer(150, a.makeTree)
	}
}

func (a *actor) create() {
	// The pools of other runtimes and templates follow demand, and so would not return to where they began.
	a.createFrom("create", rest.NewSandbox{TemplateID: "base", Fresh: a.runtime != "gvisor"}, belief{{running, contents{}}})
}

func (a *actor) createFromSnapshot() {
	if a.snapshot != nil {
		a.createFrom("create from a snapshot", rest.NewSandbox{TemplateID: a.snapshot.name}, a.snapshot.belief)
	}
}

func (a *actor) createFrom(what string, request rest.NewSandbox, holds belief) {
	request.Runtime, request.Timeout, request.Metadata = a.runtime, lifetime, map[string]string{"client": a.name}
	if a.usesVolume {
		request.VolumeMounts = []rest.VolumeMount{{Name: a.name, Path: volumeMount}}
	}
	result := a.try(what, "", func(ctx context.Context) error {
		made, err := a.api.Create(ctx, request)
		if err == nil {
			a.add(made, holds)
		}
		return err
	})
	a.takeStock(result, holds)
}

func (a *actor) fork(b *box) {
	if !a.savesMemory() || len(a.boxes) >= maxBoxes {
		return
	}
	result := a.try("fork", b.ID, func(ctx context.Context) error {
		forks, err := a.api.Fork(ctx, b.ID, rest.ForkRequest{Timeout: lifetime})
		if err != nil {
			return err
		}
		if failure := forks[0].Error; failure != nil {
			return &client.Error{Status: failure.Code, Message: failure.Message}
		}
		a.add(a.api.Sandbox(forks[0].Sandbox.SandboxID, forks[0].Sandbox.EnvdAccessToken), b.belief)
		return nil
	})
	a.takeStock(result, b.belief)
}

func (a *actor) add(handle *client.Sandbox, holds belief) {
	a.note("has %s", handle.ID)
	a.boxes = append(a.boxes, &box{handle, holds, a.cleanStop.watch(), a.shortMemory.watch(), a.fullDisk.watch()})
}

// takeStock holds the server's list against the client's. Only a call that got no answer may have added a sandbox.
func (a *actor) takeStock(last outcome, newcomer belief) {
	var listed []rest.SandboxDetail
	a.insist("list", func(ctx context.Context) (err error) {
		listed, err = a.api.List(ctx, client.Filter{Metadata: map[string]string{"client": a.name}})
		return err
	})
	lives := map[string]life{}
	for _, each := range listed {
		lives[each.SandboxID] = life(each.State)
		if slices.ContainsFunc(a.boxes, func(b *box) bool { return b.ID == each.SandboxID }) {
			continue
		}
		if last != unanswered || newcomer == nil {
			a.fail("nobody asked for the sandbox %s", each.SandboxID)
		}
		var handle *client.Sandbox
		a.insist("connect", func(ctx context.Context) (err error) {
			handle, err = a.api.Connect(ctx, each.SandboxID, rest.ConnectRequest{Timeout: lifetime})
			if client.IsNotFound(err) && a.isDoomed(each.SandboxID) {
				return nil
			}
			return err
		})
		if handle != nil {
			a.add(handle, newcomer)
		}
		newcomer = nil
	}
	for _, b := range slices.Clone(a.boxes) {
		if shown, found := lives[b.ID]; found {
			a.settle(b, shown)
		} else {
			a.settle(b, gone)
		}
	}
}

// settle keeps the states that agree with the life that a sandbox shows.
func (a *actor) settle(b *box, shown life) {
	fitting := b.belief.where(func(each state) bool { return each.life == shown })
	switch {
	case len(fitting) > 0:
		b.belief = fitting
	case shown == gone && a.isDoomed(b.ID):
		a.requireReport(b.ID, "The sandbox stopped")
		a.count("sandboxes lost to a killed process, and reported")
	case shown == paused && b.mayBeLeftPaused():
		a.requireReport(b.ID, "could not be brought back")
		b.belief = b.belief.after(acknowledged, becomes(paused, true))
	default:
		a.fail("sandbox %s is %s, and should be %s; its log:\n%s", b.ID, shown, b.life(), a.logOf(b.ID))
	}
	if shown == gone {
		a.boxes = slices.DeleteFunc(a.boxes, func(each *box) bool { return each == b })
	}
}

func (a *actor) requireReport(id, words string) {
	if log := a.logOf(id); !strings.Contains(log, words) {
		a.fail("the log of sandbox %s lacks %q:\n%s", id, words, log)
	}
}

func (a *actor) logOf(id string) string { return a.logSince(id, time.Time{}) }

func (a *actor) logSince(id string, from time.Time) (log string) {
	a.insist("logs", func(ctx context.Context) error {
		entries, err := a.api.Logs(ctx, id, from)
		for _, entry := range entries {
			log += entry.Timestamp.Format("15:04:05.000 ") + entry.Message + "\n"
		}
		return err
	})
	return log
}

// change makes a call that moves a sandbox from one state to another.
func (a *actor) change(what string, b *box, change func(state) belief, call func(context.Context) error) {
	result := a.try(what, b.ID, call)
	b.belief = b.belief.after(result, change)
	a.takeStock(result, nil)
}

func (a *actor) keepsMemory() bool { return a.dice.IntN(4) > 0 && a.savesMemory() }

func (a *actor) pause(b *box) {
	memory := a.keepsMemory()
	a.change("pause", b, becomes(paused, memory), func(ctx context.Context) error {
		return a.api.Pause(ctx, b.ID, rest.PauseRequest{Memory: &memory})
	})
}

func (a *actor) resume(b *box) {
	memory := a.keepsMemory()
	a.change("resume", b, becomes(running, memory), func(ctx context.Context) error {
		_, err := a.api.Connect(ctx, b.ID, rest.ConnectRequest{Memory: &memory, Timeout: lifetime})
		return err
	})
	if slices.Contains(a.boxes, b) && b.life() == running {
		a.inspect(b)
	}
}

func (a *actor) kill(b *box) {
	a.remove("kill", b.ID, func(ctx context.Context) error { return a.api.Kill(ctx, b.ID) })
	b.belief = belief{{life: gone}}
	a.takeStock(acknowledged, nil)
}

func (a *actor) rollBack(b *box) {
	if to := a.snapshot; to != nil {
		a.change("rollback", b, func(state) belief { return to.belief }, func(ctx context.Context) error {
			_, err := a.api.Rollback(ctx, b.ID, to.name)
			return err
		})
	}
}

func (a *actor) takeSnapshot(b *box) {
	a.deleteSnapshot()
	name, memory := a.nextName(), a.keepsMemory()
	result := a.try("snapshot", b.ID, func(ctx context.Context) error {
		_, err := a.api.CreateSnapshot(ctx, b.ID, rest.SnapshotRequest{Name: name, Memory: &memory})
		return err
	})
	var listed []rest.Snapshot
	a.insist("list snapshots", func(ctx context.Context) (err error) {
		listed, err = a.api.Snapshots(ctx, "", name)
		return err
	})
	if result != unanswered && (result == acknowledged) != (len(listed) == 1) {
		a.fail("the snapshot %s was %s, and the list has %+v", name, result, listed)
	}
	if len(listed) == 1 {
		a.snapshot = &snapshot{name, b.belief.after(acknowledged, becomes(running, memory))}
	}
	a.takeStock(result, nil)
}

func (a *actor) deleteSnapshot() {
	if a.snapshot != nil {
		a.remove("delete a snapshot", "", func(ctx context.Context) error { return a.api.DeleteSnapshot(ctx, a.snapshot.name) })
		a.snapshot = nil
	}
}
