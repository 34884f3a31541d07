package task

import (
	"fmt"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
)

// An attempt goes through these phases in order, and may skip to releasing or
// withdrawing. A phase is stored before its work starts, and that work may be repeated.
const (
	// waiting has touched nothing.
	waiting = "waiting"
	// acquiring may have created or resumed the sandbox.
	acquiring = "acquiring"
	// cloning fetches the repository.
	cloning = "cloning"
	// staging writes the input files, and notes which artifacts exist already. Its value is stored, so it cannot change.
	staging = "furnishing"
	// starting may have started the command.
	starting = "starting"
	// executing has started the command, and stores its output and then its artifacts.
	executing = "executing"
	// releasing has the outcome, and kills or pauses the sandbox.
	releasing = "releasing"
	// withdrawing is releasing for an attempt that has no process in the sandbox, and never ran its command.
	withdrawing = "withdrawing"
	ended       = "ended"
)

var nextPhase = map[string]string{
	waiting: acquiring, acquiring: cloning, cloning: staging, staging: starting, starting: executing,
}

const (
	queued    = string(rest.TaskStatusQueued)
	running   = string(rest.TaskStatusRunning)
	succeeded = string(rest.TaskStatusSucceeded)
	failed    = string(rest.TaskStatusFailed)
	cancelled = string(rest.TaskStatusCancelled)
	timedOut  = string(rest.TaskStatusTimedOut)
)

// The codes of failures, besides cancelled and timedOut.
const (
	commandFailed     = "command_failed"
	artifactMissing   = "artifact_missing"
	artifactMismatch  = "artifact_mismatch"
	artifactsTooLarge = "artifacts_too_large"
	outputTooLarge    = "output_too_large"
	setupFailed       = "setup_failed"
	sandboxRefused    = "sandbox_refused"
	sandboxFailed     = "sandbox_failed"
	sandboxLost       = "sandbox_lost"
)

// failure ends an attempt. A step that returns any other error is retried.
type failure struct{ code, message string }

func (f *failure) Error() string { return f.message }

func fail(code, format string, args ...any) *failure {
	// The cause may come from the sandbox, and have any length.
	return &failure{code, fmt.Sprintf("%.2000s", fmt.Sprintf(format, args...))}
}

func (f *failure) outcome() model.TaskOutcome {
	if f == nil {
		return model.TaskOutcome{}
	}
	return model.TaskOutcome{Code: f.code, Message: f.message}
}

var (
	errCancelled = fail(cancelled, "the task was cancelled")
	errTimedOut  = fail(timedOut, "the task reached its deadline")
)

// advance moves an attempt that goes well to its next phase.
func advance(task model.Task, now time.Time) model.Task {
	if task.Phase == acquiring {
		task.Status = running
		if task.StartedAt.IsZero() {
			task.StartedAt = now
		}
	}
	task.Phase, task.Log.Offset = nextPhase[task.Phase], 0
	return task
}

// conclude sets an attempt's outcome. Users see the outcome only once the sandbox is released.
func conclude(task model.Task, outcome model.TaskOutcome, now time.Time) model.Task {
	task.Outcome, task.Stale = outcome, nil
	switch phase := task.Phase; {
	case phase == waiting:
		// In a session, the sandbox may be another task's for now.
		return finish(task, now)
	case phase == acquiring, phase == cloning && task.Place.GitURL == "", phase == staging, outcome.Code == setupFailed:
		task.Phase = withdrawing
	default:
		task.Phase = releasing
	}
	return task
}

func isConcluded(phase string) bool { return phase == releasing || phase == withdrawing }

// cutShort reports whether a concluded attempt may have left its command running.
func cutShort(task model.Task) bool {
	// An earlier release stored releasing even for a task that was still queued.
	if task.Phase == withdrawing || task.Status == queued {
		return false
	}
	return task.Outcome.ExitCode == nil || task.Outcome.Code == cancelled || task.Outcome.Code == timedOut
}

// released is the transition after the sandbox's release. A retry outside a session gets a new sandbox with that id.
func released(task model.Task, sandboxID string, now time.Time) model.Task {
	if task.Attempt > task.Retries || !isRetryable(task) {
		return finish(task, now)
	}
	task.Status, task.Phase, task.Attempt = queued, waiting, task.Attempt+1
	task.Outcome, task.Resumed = model.TaskOutcome{}, false
	if task.Session == "" {
		task.SandboxID = sandboxID
	}
	return task
}

func isRetryable(task model.Task) bool {
	switch task.Outcome.Code {
	case sandboxFailed, sandboxLost:
		return true
	case commandFailed, artifactMissing, artifactMismatch, setupFailed:
		return task.RetryAny
	}
	return false
}

func finish(task model.Task, now time.Time) model.Task {
	task.Phase, task.EndedAt = ended, now
	switch code := task.Outcome.Code; code {
	case "":
		task.Status = succeeded
	case cancelled, timedOut:
		task.Status = code
	default:
		task.Status = failed
	}
	return task
}

// statusEvents returns the event for a transition, if users can see the transition.
func statusEvents(before, after model.Task) []rest.TaskEvent {
	if before.Status == after.Status && before.Attempt == after.Attempt {
		return nil
	}
	outcome := after.Outcome
	if before.Attempt != after.Attempt {
		outcome = before.Outcome
	}
	return []rest.TaskEvent{{
		Type: rest.TaskEventTypeStatus, Attempt: after.Attempt, Status: rest.TaskStatus(after.Status),
		ExitCode: outcome.ExitCode, Error: describeFailure(outcome),
	}}
}
