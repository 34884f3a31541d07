package task

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
)

func TestMain(m *testing.M) {
	// The same cases on every run, unless the command line gives another seed.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// world is what the phases' work would have done to the host.
type world struct {
	machine   string
	sandboxes []string
	// starts counts the commands of each attempt.
	starts map[int]int
	events []rest.TaskEvent
	// mayHaveProcess says that this attempt has come as far as its command.
	mayHaveProcess bool
}

func TestWhateverHappensATaskEndsOnceAndLeavesNoMachine(t *testing.T) {
	ownFailures := []string{commandFailed, artifactMissing, artifactMismatch, setupFailed}
	sandboxFailures := []string{sandboxFailed, sandboxLost}
	codes := slices.Concat(ownFailures, sandboxFailures,
		[]string{artifactsTooLarge, outputTooLarge, sandboxRefused, cancelled, timedOut})
	rapid.Check(t, func(t *rapid.T) {
		task := model.Task{
			Status: queued, Phase: waiting, Attempt: 1, SandboxID: "first",
			Retries:  rapid.IntRange(0, 3).Draw(t, "retries"),
			RetryAny: rapid.Bool().Draw(t, "retryAny"),
			Session:  rapid.SampledFrom([]string{"", "session"}).Draw(t, "session"),
		}
		w, at := world{starts: map[int]int{}}, time.Unix(1, 0)
		var verdicts []string
		for !task.Ended() {
			at = at.Add(time.Second)
			// A crash comes after a phase's work and before its commit, so the work is done again.
			crash, trouble := rapid.IntRange(0, 4).Draw(t, "crash") == 4, rapid.IntRange(0, 7).Draw(t, "trouble") == 7
			switch task.Phase {
			case acquiring:
				if w.machine != "" && w.machine != task.SandboxID {
					t.Fatalf("%s is acquired while %s runs", task.SandboxID, w.machine)
				}
				w.machine = task.SandboxID
			case starting:
				w.starts[task.Attempt], w.mayHaveProcess = 1, true
			case releasing, withdrawing:
				if w.machine == task.SandboxID {
					w.machine = ""
				}
			}
			if crash {
				continue
			}
			var next model.Task
			switch {
			case isConcluded(task.Phase):
				if cutShort(task) && !w.mayHaveProcess {
					t.Fatalf("after %q, an attempt that started nothing would drop its session's memory", task.Outcome.Code)
				}
				code := task.Outcome.Code
				if w.starts[task.Attempt] > 0 && (code == cancelled || code == timedOut) && !cutShort(task) {
					t.Fatal("a command that was stopped could be resumed")
				}
				w.mayHaveProcess = false
				w.sandboxes = append(w.sandboxes, task.SandboxID)
				next = released(task, fmt.Sprint(at.Unix()), at)
			case task.Phase == waiting && trouble:
				verdicts = append(verdicts, rapid.SampledFrom([]string{cancelled, timedOut}).Draw(t, "why"))
				if next = conclude(task, model.TaskOutcome{Code: verdicts[len(verdicts)-1]}, at); !next.Ended() {
					t.Fatal("a task that never had its turn would release a sandbox that may be another's")
				}
			case trouble:
				verdicts = append(verdicts, rapid.SampledFrom(codes).Draw(t, "code"))
				next = conclude(task, model.TaskOutcome{Code: verdicts[len(verdicts)-1]}, at)
			case task.Phase == executing:
				verdicts = append(verdicts, "")
				next = conclude(task, model.TaskOutcome{ExitCode: new(0)}, at)
			default:
				next = advance(task, at)
			}
			switch {
			case next.Attempt == task.Attempt && next.Phase == starting && w.starts[next.Attempt] > 0:
				t.Fatal("an attempt came back to start its command")
			case next.Phase == waiting && w.machine != "", next.Ended() && w.machine != "":
				t.Fatalf("the machine of %s is left running", w.machine)
			case !task.StartedAt.IsZero() && next.StartedAt != task.StartedAt:
				t.Fatal("the time of the start changed")
			}
			w.events = append(w.events, statusEvents(task, next)...)
			task = next
		}

		if len(verdicts) != task.Attempt {
			t.Fatalf("%d attempts had the outcomes %q", task.Attempt, verdicts)
		}
		for i, code := range verdicts {
			due := i < task.Retries &&
				(slices.Contains(sandboxFailures, code) || task.RetryAny && slices.Contains(ownFailures, code))
			if retried := i < len(verdicts)-1; retried != due {
				t.Fatalf("after %q, attempt %d was retried: %t", code, i+1, retried)
			}
		}
		want, known := map[string]string{"": succeeded, cancelled: cancelled, timedOut: timedOut}[verdicts[len(verdicts)-1]]
		if !known {
			want = failed
		}
		if task.Status != want || want == succeeded && w.starts[task.Attempt] != 1 {
			t.Fatalf("the outcomes %q gave %s", verdicts, task.Status)
		}
		distinct := len(slices.Compact(slices.Clone(w.sandboxes)))
		if task.Session == "" && distinct != len(w.sandboxes) || task.Session != "" && distinct > 1 {
			t.Fatalf("the attempts had the sandboxes %q", w.sandboxes)
		}
		for i, event := range w.events {
			final := string(event.Status) != queued && string(event.Status) != running
			if last := i == len(w.events)-1; final != last || last && string(event.Status) != want {
				t.Fatalf("event %d of %d is %s", i+1, len(w.events), event.Status)
			}
			if string(event.Status) == queued && event.Error.Code != verdicts[event.Attempt-2] {
				t.Fatalf("attempt %d is put down to %s", event.Attempt, event.Error.Code)
			}
		}
	})
}
