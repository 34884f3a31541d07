package task

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// holdTime is how long a project that was refused a sandbox waits, unless a task ends sooner.
const holdTime = time.Second

// queue decides which task starts next: the oldest of the project that has the
// fewest running and, among equals, was served longest ago. It is kept in
// memory, and made again from the records at each start.
type queue struct {
	maxRunning, maxStarting int

	mu    sync.Mutex
	lines map[string]*line
	// sessions holds each session's tickets in order. Only the first may stand in a line.
	sessions map[session][]*ticket
	// running counts the tickets that have a slot, including those that are starting.
	running, starting int
	clock             uint64
	holding           *time.Timer
}

type session struct{ project, owner, name string }

// line is one project's part of the queue.
type line struct {
	waiting          []*ticket
	tickets, running int
	servedAt         uint64
	// refusal is why the project last got no sandbox. It holds the line while held is set.
	refusal string
	held    bool
	// wantsRoom says that the refusal was for want of what all projects share.
	wantsRoom bool
}

type ticketState int

const (
	aside ticketState = iota
	inLine
	isStarting
	isRunning
)

// ticket is one task's place, for all its attempts. Its fields need queue.mu.
type ticket struct {
	queue   *queue
	line    *line
	session session
	number  uint64
	state   ticketState
	// excuse is why it stands aside.
	excuse string
	// called wakes the task to look at its state.
	called chan struct{}
}

func newQueue(maxRunning, maxStarting int) *queue {
	return &queue{maxRunning: maxRunning, maxStarting: maxStarting, lines: map[string]*line{}, sessions: map[session][]*ticket{}}
}

// change runs work under the lock, and then gives out the slots that are free.
func (q *queue) change(work func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	work()
	for q.running < q.maxRunning && q.starting < q.maxStarting {
		next, contested := q.nextLine()
		// While room is short, starts go one by one, so that it is not the quickest who gets it.
		if next == nil || contested && q.starting > 0 {
			return
		}
		q.clock++
		next.servedAt = q.clock
		first := next.waiting[0]
		first.become(isStarting)
		select {
		case first.called <- struct{}{}:
		default:
		}
	}
}

func (q *queue) nextLine() (next *line, contested bool) {
	for _, l := range q.lines {
		if len(l.waiting) == 0 {
			continue
		}
		contested = contested || l.wantsRoom
		if !l.held && (next == nil || cmp.Or(cmp.Compare(l.running, next.running), cmp.Compare(l.servedAt, next.servedAt),
			cmp.Compare(l.waiting[0].number, next.waiting[0].number)) < 0) {
			next = l
		}
	}
	return next, contested
}

// liftHolds frees all lines at once, so that they try in their fair order.
func (q *queue) liftHolds() {
	for _, l := range q.lines {
		l.held = false
	}
	if q.holding != nil {
		q.holding.Stop()
		q.holding = nil
	}
}

// enter gives a task its ticket. The session has no name if the task has none.
// A task that has its sandbox already takes a slot, whether or not one is free.
func (q *queue) enter(in session, hasSandbox bool) *ticket {
	t := &ticket{queue: q, session: in, called: make(chan struct{}, 1)}
	q.change(func() {
		if q.lines[in.project] == nil {
			q.lines[in.project] = &line{}
		}
		q.clock++
		t.line, t.number = q.lines[in.project], q.clock
		t.line.tickets++
		if in.name != "" {
			q.sessions[in] = append(q.sessions[in], t)
		}
		if hasSandbox {
			t.become(isRunning)
		} else {
			t.join()
		}
	})
	return t
}

// unfinished counts the tickets of a project.
func (q *queue) unfinished(project string) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lines[project]; l != nil {
		return l.tickets
	}
	return 0
}

func (t *ticket) become(state ticketState) {
	q, l := t.queue, t.line
	count := func(step int) {
		if t.state >= isStarting {
			q.running, l.running = q.running+step, l.running+step
		}
		if t.state == isStarting {
			q.starting += step
		}
	}
	at, found := slices.BinarySearchFunc(l.waiting, t.number, func(other *ticket, number uint64) int { return cmp.Compare(other.number, number) })
	if found {
		l.waiting = slices.Delete(l.waiting, at, at+1)
	}
	if state == inLine {
		l.waiting = slices.Insert(l.waiting, at, t)
	}
	if t.state == isRunning {
		q.liftHolds()
	}
	count(-1)
	t.state = state
	count(1)
}

func (t *ticket) behindSession() bool {
	return t.session.name != "" && t.queue.sessions[t.session][0] != t
}

func (t *ticket) join() {
	if t.state == aside && !t.behindSession() {
		t.become(inLine)
	}
}

// await returns once the task may ask for its sandbox.
func (t *ticket) await(ctx context.Context) error {
	t.queue.change(t.join)
	for !t.hasSlot() {
		select {
		case <-t.called:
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
	t.queue.change(func() {
		t.line.refusal, t.line.wantsRoom, t.excuse = "", false, ""
		t.become(isRunning)
	})
}

// refused puts the task back in its place, and holds its project's line.
func (t *ticket) refused(why string, forRoom bool) {
	q := t.queue
	q.change(func() {
		t.become(inLine)
		t.line.refusal, t.line.wantsRoom, t.line.held, t.excuse = why, forRoom, true, ""
		if q.holding == nil {
			q.holding = time.AfterFunc(holdTime, func() { q.change(q.liftHolds) })
		}
	})
}

// standAside lets others pass until the next await, which finds the task its old place.
func (t *ticket) standAside(why string) {
	t.queue.change(func() {
		t.become(aside)
		t.excuse = why
	})
}

// leave gives up the ticket.
func (t *ticket) leave() {
	q := t.queue
	q.change(func() {
		t.become(aside)
		if t.line.tickets--; t.line.tickets == 0 {
			delete(q.lines, t.session.project)
		}
		wasFirst := !t.behindSession()
		others := slices.DeleteFunc(q.sessions[t.session], func(other *ticket) bool { return other == t })
		if len(others) == 0 {
			delete(q.sessions, t.session)
			return
		}
		if q.sessions[t.session] = others; wasFirst {
			others[0].join()
		}
	})
}

// waitingFor says what keeps the task from starting, if that is known.
func (t *ticket) waitingFor() string {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	switch {
	case t.behindSession():
		return "an earlier task of its session"
	case t.state == inLine && t.queue.running >= t.queue.maxRunning:
		return "its turn: the server runs as many tasks as --max-tasks allows"
	}
	return cmp.Or(t.excuse, t.line.refusal)
}
