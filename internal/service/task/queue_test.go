package task

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"cubby/internal/service/session"
)

func TestTheQueueIsFairAndLeavesNoSlotIdle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := newQueue(rapid.IntRange(1, 4).Draw(t, "slots"), 1)
		var tickets []*ticket
		in := func(states ...ticketState) []*ticket {
			return slices.DeleteFunc(slices.Clone(tickets), func(each *ticket) bool {
				return !slices.Contains(states, each.state)
			})
		}
		runningIn := func(project string) int {
			return len(slices.DeleteFunc(in(isRunning), func(each *ticket) bool { return each.session.Project != project }))
		}
		free := func(at int) bool {
			return tickets[at].session.Name == "" || !slices.ContainsFunc(tickets[:at], func(earlier *ticket) bool {
				return earlier.session == tickets[at].session
			})
		}
		var called *ticket
		t.Repeat(map[string]func(*rapid.T){
			"submit": func(t *rapid.T) {
				where := session.Key{
					Project: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "project"),
					Name:    rapid.SampledFrom([]string{"", "", "s"}).Draw(t, "session"),
				}
				tickets = append(tickets, q.enter(where, false))
			},
			"start": func(*rapid.T) {
				if called != nil {
					called.started()
				}
			},
			"retry": func(t *rapid.T) {
				if candidates := in(isRunning); len(candidates) > 0 && called == nil {
					again := candidates[rapid.IntRange(0, len(candidates)-1).Draw(t, "which")]
					q.update(func() { again.setStateLocked(notQueued); again.enqueueLocked() })
				}
			},
			"end": func(t *rapid.T) {
				if len(tickets) > 0 {
					at := rapid.IntRange(0, len(tickets)-1).Draw(t, "which")
					tickets[at].leave()
					tickets = slices.Delete(tickets, at, at+1)
				}
			},
			"": func(t *rapid.T) {
				starting, before := in(isStarting), called
				called = nil
				if len(starting) > 0 {
					called = starting[0]
				}
				if len(starting) > 1 || len(in(isStarting, isRunning)) > q.maxRunning {
					t.Fatalf("%d start and %d run", len(starting), len(in(isRunning)))
				}
				for at, each := range tickets {
					waits := each.state < isStarting
					switch {
					case !waits && !free(at):
						t.Fatal("a task has passed an earlier one of its session")
					case !waits || !free(at):
					case called == nil && len(in(isRunning)) < q.maxRunning:
						t.Fatal("a task waits beside a free slot")
					case called == nil || called == before:
					case each.session.Project == called.session.Project && each.number < called.number:
						t.Fatal("a task has passed an earlier one of its project")
					case runningIn(each.session.Project) < runningIn(called.session.Project):
						t.Fatal("a project was served before one that runs less")
					}
				}
			},
		})
		for _, each := range tickets {
			each.leave()
		}
		if len(q.projects)+len(q.sessions)+q.running+q.starting != 0 {
			t.Fatalf("an empty queue holds %+v", q)
		}
	})
}

func TestProjectsTakeTurnsAtOneSlot(t *testing.T) {
	q := newQueue(1, 1)
	var tickets []*ticket
	for _, project := range "aaaabbc" {
		tickets = append(tickets, q.enter(session.Key{Project: string(project)}, false))
	}
	order := ""
	for range tickets {
		next := tickets[slices.IndexFunc(tickets, (*ticket).hasSlot)]
		order += next.session.Project
		next.started()
		next.leave()
	}
	if order != "abcabaa" {
		t.Fatalf("the order was %s", order)
	}
}

func TestAProjectOverItsQuotaHoldsUpOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(10, 1)
		first, second := q.enter(session.Key{Project: "a"}, false), q.enter(session.Key{Project: "a"}, false)
		other := q.enter(session.Key{Project: "b"}, false)
		first.refused("over the quota", false)
		if !other.hasSlot() || first.hasSlot() || second.hasSlot() || second.waitingFor() != "over the quota" {
			t.Fatal("the other project should start, and this one say why it waits")
		}
		other.started()
		began := time.Now()
		if err := first.await(t.Context()); err != nil || time.Since(began) != blockTime || second.hasSlot() {
			t.Fatalf("the refused task should be the next to try, after the hold: %v", err)
		}
		first.refused("over the quota", false)
		other.leave()
		if !first.hasSlot() {
			t.Fatal("the end of a task should lift the hold")
		}
	})
}

func TestScarceCapacityGoesToTheProjectThatHasLeast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(10, 4)
		ending, _ := q.enter(session.Key{Project: "a"}, true), q.enter(session.Key{Project: "a"}, true)
		greedy, modest := q.enter(session.Key{Project: "a"}, false), q.enter(session.Key{Project: "b"}, false)
		greedy.refused("no room", true)
		modest.refused("no room", true)
		ending.leave()
		if !modest.hasSlot() || greedy.hasSlot() {
			t.Fatal("both race for the room, or the wrong one has it")
		}
	})
}
