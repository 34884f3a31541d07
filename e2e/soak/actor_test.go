//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"cubby/internal/client"
)

const (
	// callTimeout is how long a call may take on a host that is overloaded on purpose.
	callTimeout = 5 * time.Minute
	// maxSandboxes bounds one client's sandboxes.
	maxSandboxes = 2
	meanPause    = 2 * time.Second
)

var variableText = regexp.MustCompile(`/\S+|\w*\d\w*|\b[a-z]{20}\b`)

// actor is one client. It makes one call at a time, on things that are its own.
type actor struct {
	*soak
	name    string
	runtime string
	// makesTrees fills its sandboxes with many files.
	makesTrees, usesVolume bool
	// sharesMemory runs a process that is large enough for clones to share, and forks two at a time.
	sharesMemory bool
	random       *rand.Rand
	serial       int
	history      []string

	sandboxes []*modelSandbox
	snapshot  *snapshot
	template  template
	tasks     []task
	// volume is nil unless usesVolume is set.
	volume *volume
}

func newActor(s *soak, number int) *actor {
	a := &actor{
		soak: s, name: fmt.Sprint("client", number), runtime: "gvisor", random: rand.New(rand.NewPCG(*seed, uint64(number))),
	}
	a.usesVolume, a.makesTrees, a.sharesMemory = number%3 == 1, number%7 == 2, number%10 == 1
	if number%5 == 4 {
		a.runtime = "container"
	}
	return a
}

func (a *actor) savesMemory() bool { return a.runtime != "container" }

func (a *actor) nextName() string {
	a.serial++
	return fmt.Sprintf("%s-%d", a.name, a.serial)
}

// run acts until the load ends, and then checks and deletes all that it has.
func (a *actor) run(load context.Context) {
	if a.usesVolume {
		a.makeVolume()
	}
	for {
		select {
		case <-time.After(time.Duration(a.random.ExpFloat64() * float64(meanPause))):
			a.act()
		case <-load.Done():
			if !a.t.Failed() {
				a.cleanUp()
			}
			return
		}
	}
}

type choice struct {
	weight int
	do     func()
}

func choose(random *rand.Rand, choices ...choice) {
	total := 0
	for _, each := range choices {
		total += each.weight
	}
	drawn := random.IntN(total)
	for _, each := range choices {
		if drawn -= each.weight; drawn < 0 {
			each.do()
			return
		}
	}
}

func (a *actor) noticeLeftPaused() {
	if slices.ContainsFunc(a.sandboxes, (*modelSandbox).mayBeLeftPaused) {
		a.reconcile(acknowledged, nil)
	}
}

func (a *actor) act() {
	a.noticeLeftPaused()
	choices := []choice{{30, a.runTask}, {1, a.build}}
	if a.usesVolume {
		choices = append(choices, choice{30, a.writeToVolume})
	}
	if len(a.sandboxes) < maxSandboxes {
		choices = append(choices, choice{60, a.create}, choice{10, a.createFromSnapshot}, choice{10, a.createFromTemplate})
	}
	if len(a.sandboxes) > 0 {
		b := a.sandboxes[a.random.IntN(len(a.sandboxes))]
		for weight, do := range a.choicesFor(b) {
			choices = append(choices, choice{weight, func() { do(b) }})
		}
	}
	choose(a.random, choices...)
}

func (a *actor) cleanUp() {
	a.killAll()
	a.createFromSnapshot()
	a.createFromTemplate()
	a.killAll()
	a.deleteSnapshot()
	a.deleteTemplate()
	a.deleteTasks(0)
	if a.usesVolume {
		a.deleteVolume()
	}
}

// killAll inspects each sandbox before it kills it.
func (a *actor) killAll() {
	a.noticeLeftPaused()
	for len(a.sandboxes) > 0 {
		b := a.sandboxes[0]
		if b.status() == paused {
			a.resume(b)
		} else if a.inspect(b) || a.wasKilled(b.ID) {
			a.kill(b)
		}
	}
}

func (a *actor) note(format string, args ...any) {
	a.history = append(a.history[max(0, len(a.history)-40):],
		time.Now().UTC().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// fail reports a broken guarantee, and ends this client and the load.
func (a *actor) fail(format string, args ...any) {
	a.t.Errorf("%s (%s): %s\nafter:\n%s", a.name, a.runtime, fmt.Sprintf(format, args...), strings.Join(a.history, "\n"))
	a.abort()
	runtime.Goexit()
}

// try makes a call about the sandbox or task with that id, if any. Only a fault may keep it from succeeding.
func (a *actor) try(what, id string, call func(context.Context) error) outcome {
	outage, cleanStop, fullDisk := a.watchOutage(), a.cleanStop.watch(), a.fullDisk.watch()
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	began := time.Now()
	err := call(ctx)
	result := unanswered
	if err == nil {
		result = acknowledged
	} else if client.Status(err) != 0 {
		result = refused
	}
	a.note("%s %s: %s, %v", what, id, result, err)
	a.count(what + ": " + string(result))
	if result == refused && *reasons {
		a.count(fmt.Sprintf("%s: %d %.200s", what, client.Status(err), variableText.ReplaceAllString(err.Error(), "_")))
	}
	if excused := result == unanswered && outage() || cleanStop() || fullDisk() ||
		a.wasKilled(id); err != nil && (ctx.Err() != nil || !excused && !a.failedForMemory(id, began, err)) {
		a.fail("no fault excuses this %s: %v", what, err)
	}
	if result == refused && strings.Contains(err.Error(), "its log has the cause") {
		a.fail("this %s was refused without a reason", what)
	}
	if result == unanswered {
		a.awaitServer()
	}
	return result
}

// retry repeats an idempotent call until it succeeds.
func (a *actor) retry(what string, call func(context.Context) error) {
	for began := time.Now(); a.try(what, "", call) != acknowledged; time.Sleep(200 * time.Millisecond) {
		if time.Since(began) > callTimeout {
			a.fail("%s never succeeds", what)
		}
	}
}

func (a *actor) awaitServer() {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	for a.api.Health(ctx) != nil {
		time.Sleep(200 * time.Millisecond)
		if ctx.Err() != nil {
			a.fail("the server does not come back")
		}
	}
}

// remove retries a delete. A 404 is accepted only if an earlier try, or a fault, could have removed the thing.
func (a *actor) remove(what, id string, call func(context.Context) error) {
	tried := false
	a.retry(what, func(ctx context.Context) error {
		defer func() { tried = true }()
		err := call(ctx)
		if !client.IsNotFound(err) {
			return err
		}
		if !tried && !a.wasKilled(id) {
			a.fail("%s: %v", what, err)
		}
		return nil
	})
}
