package task

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"cubby/internal/service/session"
	"cubby/internal/util/wait"
)

// blockTime is how long a project that was refused a sandbox waits, unless a task ends sooner.
const blockTime = time.Second

// queue decides which task starts next: the oldest of the project that has the
// fewest running and, among equals, was served longest ago. It is kept in
// memory, and rebuilt from the database at each start.
type queue struct {
	maxRunning, maxStarting int

	mu       sync.Mutex
	projects map[string]*projectQueue
	// sessions holds each session's tickets in order. Only the first may wait for a slot.
	sessions map[session.Key][]*ticket
	// running counts the tickets that have a slot, including those that are starting.
	running, starting int
	clock             uint64
	unblockTimer      *time.Timer
}

// projectQueue is one project's part of the queue.
type projectQueue struct {
	waiting          []*ticket
	tickets, running int
	servedAt         uint64
	// lastError is why the project last got no sandbox. While blocked is set, none of its tasks starts.
	lastError string
	blocked   bool
	// needsCapacity says that the cause was the host's capacity, which all projects share.
	needsCapacity bool
}

type ticketState int

const (
	notQueued ticketState = iota
	isQueued
	isStarting
	isRunning
)

// ticket is one task's position in the queue, for all its attempts. queue.mu guards its fields.
type ticket struct {
	queue   *queue
	project *projectQueue
	session session.Key
	number  uint64
	state   ticketState
	// waitReason is why the task has yielded its slot.
	waitReason string
	// wake tells the task to look at its state.
	wake wait.Signal
}

func newQueue(maxRunning, maxStarting int) *queue {
	return &queue{
		maxRunning: maxRunning, maxStarting: maxStarting,
		projects: map[string]*projectQueue{}, sessions: map[session.Key][]*ticket{},
	}
}

// update runs work under the lock, and then assigns the free slots.
func (q *queue) update(work func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	work()
	for q.running < q.maxRunning && q.starting < q.maxStarting {
		next, contested := q.nextProjectLocked()
		// While capacity is short, tasks start one at a time, so that the order decides and not a race.
		if next == nil || contested && q.starting > 0 {
			return
		}
		q.clock++
		next.servedAt = q.clock
		first := next.waiting[0]
		first.setStateLocked(isStarting)
		first.wake.Notify()
	}
}

func (q *queue) nextProjectLocked() (next *projectQueue, contested bool) {
	for _, l := range q.projects {
		if len(l.waiting) == 0 {
			continue
		}
		contested = contested || l.needsCapacity
		if !l.blocked && (next == nil || l.goesBefore(next)) {
			next = l
		}
	}
	return next, contested
}

func (l *projectQueue) goesBefore(other *projectQueue) bool {
	return cmp.Or(
		cmp.Compare(l.running, other.running),
		cmp.Compare(l.servedAt, other.servedAt),
		cmp.Compare(l.waiting[0].number, other.waiting[0].number),
	) < 0
}

// unblockLocked unblocks all projects at once, so that they try in their fair order.
func (q *queue) unblockLocked() {
	for _, l := range q.projects {
		l.blocked = false
	}
	if q.unblockTimer != nil {
		q.unblockTimer.Stop()
		q.unblockTimer = nil
	}
}

// enter returns a new task's ticket. The key has no name if the task has no session.
// A task that already has its sandbox takes a slot, whether or not one is free.
func (q *queue) enter(in session.Key, hasSandbox bool) *ticket {
	t := &ticket{queue: q, session: in, wake: wait.NewSignal()}
	q.update(func() {
		if q.projects[in.Project] == nil {
			q.projects[in.Project] = &projectQueue{}
		}
		q.clock++
		t.project, t.number = q.projects[in.Project], q.clock
		t.project.tickets++
		if in.Name != "" {
			q.sessions[in] = append(q.sessions[in], t)
		}
		if hasSandbox {
			t.setStateLocked(isRunning)
		} else {
			t.enqueueLocked()
		}
	})
	return t
}

// unfinished counts the tickets of a project.
func (q *queue) unfinished(project string) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.projects[project]; l != nil {
		return l.tickets
	}
	return 0
}

func (t *ticket) setStateLocked(state ticketState) {
	q, l := t.queue, t.project
	count := func(step int) {
		if t.state >= isStarting {
			q.running, l.running = q.running+step, l.running+step
		}
		if t.state == isStarting {
			q.starting += step
		}
	}
	at, found := slices.BinarySearchFunc(l.waiting, t.number, func(other *ticket, number uint64) int {
		return cmp.Compare(other.number, number)
	})
	if found {
		l.waiting = slices.Delete(l.waiting, at, at+1)
	}
	if state == isQueued {
		l.waiting = slices.Insert(l.waiting, at, t)
	}
	if t.state == isRunning {
		q.unblockLocked()
	}
	count(-1)
	t.state = state
	count(1)
}

func (t *ticket) behindSessionLocked() bool {
	return t.session.Name != "" && t.queue.sessions[t.session][0] != t
}

func (t *ticket) enqueueLocked() {
	if t.state == notQueued && !t.behindSessionLocked() {
		t.setStateLocked(isQueued)
	}
}

// await returns once the task may ask for its sandbox.
func (t *ticket) await(ctx context.Context) error {
	t.queue.update(t.enqueueLocked)
	for !t.hasSlot() {
		select {
		case <-t.wake:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (t *ticket) hasSlot() bool {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	return t.state >= isStarting
}

// started says that the task has its sandbox.
func (t *ticket) started() {
	t.queue.update(func() {
		t.project.lastError, t.project.needsCapacity, t.waitReason = "", false, ""
		t.setStateLocked(isRunning)
	})
}

// refused returns the task to its position, and blocks its project for blockTime.
func (t *ticket) refused(why string, forCapacity bool) {
	q := t.queue
	q.update(func() {
		t.setStateLocked(isQueued)
		t.project.lastError, t.project.needsCapacity, t.project.blocked, t.waitReason = why, forCapacity, true, ""
		if q.unblockTimer == nil {
			q.unblockTimer = time.AfterFunc(blockTime, func() { q.update(q.unblockLocked) })
		}
	})
}

// yield lets other tasks pass until the next await, which restores this task's position.
func (t *ticket) yield(why string) {
	t.queue.update(func() {
		t.setStateLocked(notQueued)
		t.waitReason = why
	})
}

func (t *ticket) leave() {
	q := t.queue
	q.update(func() {
		t.setStateLocked(notQueued)
		t.project.tickets--
		if t.project.tickets == 0 {
			delete(q.projects, t.session.Project)
		}
		wasFirst := !t.behindSessionLocked()
		others := slices.DeleteFunc(q.sessions[t.session], func(other *ticket) bool { return other == t })
		if len(others) == 0 {
			delete(q.sessions, t.session)
			return
		}
		q.sessions[t.session] = others
		if wasFirst {
			others[0].enqueueLocked()
		}
	})
}

// waitingFor says what keeps the task from starting, if that is known.
func (t *ticket) waitingFor() string {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	switch {
	case t.behindSessionLocked():
		return "an earlier task of its session"
	case t.state == isQueued && t.queue.running >= t.queue.maxRunning:
		return "its turn: the server runs as many tasks as --max-tasks allows"
	}
	return cmp.Or(t.waitReason, t.project.lastError)
}
